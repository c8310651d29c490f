package tcp_test

import (
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestConformsWithSharedMemory(t *testing.T) {
	t.Parallel()
	testenv.Conform(t, connect(t, func(*job) {}))
}

func TestConformsWithoutSharedMemory(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Conform(t, connect(t, func(j *job) { j.common["shared_memory"] = "off" }))
}
