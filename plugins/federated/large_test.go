//go:build large

package federated_test

import (
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

// This takes 5 GiB of memory: `make test-federated-large`.
func TestACallPastTwoGiB(t *testing.T) {
	comms := join(t, start(t, 2), "in_process", "off")
	must(t, each(comms, func(c *communicator.Comm) error { return sum(t.Context(), c, 1<<28+1001, 0) }))
}
