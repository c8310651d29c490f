// Package soak tests that long jobs, and many jobs in one process, leak nothing.
// `make test-soak` runs it at full length.
package soak

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

var (
	calls  = flag.Int("calls", 2000, "small calls in one job")
	cycles = flag.Int("cycles", 5, "jobs in one process")
	large  = flag.Int("large", 1<<20+1001, "64-bit elements in one call")
)

const ranks = 2

// job returns a rank's settings.
type job func(rank int) map[string]string

// onEachBackend runs test with a temporary folder of its own. The hub runs in this process, so it is measured too.
func onEachBackend(t *testing.T, test func(*testing.T, job)) {
	t.Run("tcp", func(t *testing.T) {
		address := testenv.FreeAddress(t, "127.0.0.1")
		ownTemp(t)
		test(t, func(rank int) map[string]string {
			return map[string]string{"communicator": "tcp", "address": address, "world_size": strconv.Itoa(ranks), "rank": strconv.Itoa(rank)}
		})
	})
	t.Run("federated", func(t *testing.T) {
		federation, err := localhub.Start(ranks, hub.Options{})
		check(t, err)
		defer func() { check(t, federation.Close()) }()
		ownTemp(t)
		test(t, federation.Settings)
	})
}

func TestManyCallsLeakNothing(t *testing.T) {
	onEachBackend(t, func(t *testing.T, j job) {
		comms := j.open(t)
		defer closeAll(t, comms)
		sums(t, comms, *calls/5, 1)
		before := measure(t)
		sums(t, comms, *calls, 1)
		before.mustNotGrow(t)
	})
}

func TestManyJobsLeakNothing(t *testing.T) {
	onEachBackend(t, func(t *testing.T, j job) {
		repeat := func(n int) {
			for range n {
				comms := j.open(t)
				sums(t, comms, 3, 1000)
				closeAll(t, comms)
			}
		}
		repeat(*cycles/10 + 1)
		before := measure(t)
		repeat(*cycles)
		before.mustNotGrow(t)
	})
}

func TestOneLargeCall(t *testing.T) {
	onEachBackend(t, func(t *testing.T, j job) {
		comms := j.open(t)
		defer closeAll(t, comms)
		sums(t, comms, 1, *large)
	})
}

func (j job) open(t *testing.T) []*communicator.Comm {
	comms := make([]*communicator.Comm, ranks)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	each(t, func(rank int) (err error) {
		comms[rank], err = factory.New(ctx, factory.WithSettings(j(rank)), factory.WithLogger(hclog.NewNullLogger()))
		return err
	})
	return comms
}

func closeAll(t *testing.T, comms []*communicator.Comm) {
	each(t, func(rank int) error { return comms[rank].Close() })
}

func sums(t *testing.T, comms []*communicator.Comm, calls, length int) {
	each(t, func(rank int) error {
		values := make([]int64, length)
		for call := range calls {
			for i := range values {
				values[i] = int64((call + i) * (rank + 1))
			}
			if err := communicator.Allreduce(t.Context(), comms[rank], values, communicator.Sum); err != nil {
				return err
			}
			for i, got := range values {
				if want := int64((call + i) * ranks * (ranks + 1) / 2); got != want {
					return fmt.Errorf("element %d of call %d is %d, not %d", i, call, got, want)
				}
			}
		}
		return nil
	})
}

func each(t *testing.T, f func(rank int) error) {
	t.Helper()
	var group errgroup.Group
	for rank := range ranks {
		group.Go(func() error { return f(rank) })
	}
	check(t, group.Wait())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
