package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/engine"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bounded turns a deadlock into a failure.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errors.New("still waiting after a minute"))
	t.Cleanup(cancel)
	return ctx
}

func memory(t *testing.T, size int, options communicator.Options) []*communicator.Comm {
	members, err := commtest.ConnectMemory(t.Context(), size, options)
	must(t, err)
	comms := make([]*communicator.Comm, size)
	for rank, member := range members {
		comms[rank] = member.Comm
	}
	closeLater(t, comms)
	return comms
}

func closeLater(t *testing.T, comms []*communicator.Comm) {
	t.Cleanup(func() { _ = commtest.Each(len(comms), func(rank int) error { return comms[rank].Close() }) })
}

// world connects size ranks over a backend, each through a plugin process.
func world(t *testing.T, backend string, size int) []*communicator.Comm {
	var settings func(rank int) map[string]string
	switch backend {
	case "memory":
		return memory(t, size, communicator.Options{})
	case "tcp":
		address := testenv.FreeAddress(t, "127.0.0.1")
		settings = func(rank int) map[string]string {
			return map[string]string{"communicator": "tcp", "rank": strconv.Itoa(rank), "world_size": strconv.Itoa(size), "address": address}
		}
	default:
		federation, err := localhub.Start(size, hub.Options{})
		must(t, err)
		t.Cleanup(func() { _ = federation.Close() })
		settings = federation.Settings
	}
	comms := make([]*communicator.Comm, size)
	must(t, commtest.Each(size, func(rank int) (err error) {
		comms[rank], err = factory.New(bounded(t), factory.WithSettings(settings(rank)), factory.WithArgs([]string{"communicator_log_level=error"}))
		return err
	}))
	closeLater(t, comms)
	return comms
}

func start(t *testing.T, comms []*communicator.Comm, options engine.Options) []*engine.Engine {
	t.Helper()
	engines := make([]*engine.Engine, len(comms))
	must(t, commtest.Each(len(comms), func(rank int) (err error) {
		engines[rank], err = engine.New(bounded(t), comms[rank], options)
		return err
	}))
	t.Cleanup(func() { _ = commtest.Each(len(comms), func(rank int) error { return engines[rank].Close() }) })
	return engines
}

func each(t *testing.T, engines []*engine.Engine, f func(ctx context.Context, rank int, e *engine.Engine) error) {
	t.Helper()
	ctx := bounded(t)
	must(t, commtest.Each(len(engines), func(rank int) error { return f(ctx, rank, engines[rank]) }))
}

// step sums ones under so many names at once, and checks the totals.
func step(ctx context.Context, e *engine.Engine, ranks, names, length int) error {
	handles, bufs := make([]*engine.Handle, names), make([][]int32, names)
	for i := range handles {
		bufs[i] = make([]int32, length)
		bufs[i][length-1] = int32(i + 1)
		handles[i] = engine.Allreduce(e, fmt.Sprint("tensor ", i), bufs[i], communicator.Sum)
	}
	for i, h := range handles {
		if err := h.Wait(ctx); err != nil {
			return err
		}
		if got, want := bufs[i][length-1], int32(ranks*(i+1)); got != want {
			return fmt.Errorf("tensor %d is %d, want %d", i, got, want)
		}
	}
	return nil
}

// expect checks an error's code, the rank that it blames and words of its text.
func expect(err error, code communicator.Code, rank int, words ...string) error {
	e, ok := errors.AsType[*communicator.Error](err)
	if !ok || e.Code != code || e.Rank != rank {
		return errors.Join(fmt.Errorf("want error %q of rank %d, got %s", code.Error(), rank, fmt.Sprintf("%#v", e)), err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("want %q in: %w", word, err)
		}
	}
	return nil
}
