// Package devicetest is the conformance suite for device communicators. It is
// commtest's counterpart for calls on device memory.
package devicetest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// Job describes ranks that one test holds, each with its own plugin process.
type Job struct {
	Type     string
	Size     int
	Settings map[string]string
	// Environment gives a rank's further variables.
	Environment func(rank int) []string
	Options     []factory.Option
}

// Start returns the job's ranks, which close with the test.
func (j Job) Start(t *testing.T) []*communicator.Comm {
	t.Helper()
	comms, errs := j.Try(t)
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return comms
}

// Try is Start for jobs that may fail to.
func (j Job) Try(t *testing.T) ([]*communicator.Comm, []error) {
	t.Helper()
	meet := j.meetingPlace(t)
	comms, errs := make([]*communicator.Comm, j.Size), make([]error, j.Size)
	_ = commtest.Each(j.Size, func(rank int) error {
		values, environment := meet(rank), os.Environ()
		values["log_level"] = "error"
		maps.Copy(values, j.Settings)
		if j.Environment != nil {
			environment = append(environment, j.Environment(rank)...)
		}
		options := append([]factory.Option{factory.WithSettings(values), factory.WithEnvironment(environment)}, j.Options...)
		comms[rank], errs[rank] = factory.New(t.Context(), options...)
		return nil
	})
	t.Cleanup(func() {
		// Tests that care how a rank closes do so themselves.
		_ = commtest.Each(j.Size, func(rank int) error {
			if comms[rank] == nil {
				return nil
			}
			return comms[rank].Close()
		})
	})
	return comms, errs
}

func (j Job) meetingPlace(t *testing.T) func(rank int) map[string]string {
	if j.Type == "federated" {
		federation, err := localhub.Start(j.Size, hub.Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = federation.Close() })
		return federation.Settings
	}
	address := testenv.FreeAddress(t, "127.0.0.1")
	return func(rank int) map[string]string {
		return map[string]string{"communicator": j.Type, "rank": strconv.Itoa(rank), "world_size": strconv.Itoa(j.Size), "address": address, "token": t.Name()}
	}
}

// Expect returns an error unless err has that code and those words.
func Expect(err error, code communicator.Code, words ...string) error {
	if !errors.Is(err, code) {
		return fmt.Errorf("want error %q, got: %s", code.Error(), fmt.Sprint(err))
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("want %q in the error: %w", word, err)
		}
	}
	return nil
}
