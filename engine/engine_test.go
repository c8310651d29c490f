package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/engine"
)

// onFakeClock runs f where time moves only while every goroutine waits, so that
// counts of cycles are exact and long limits cost nothing.
func onFakeClock(t *testing.T, f func(t *testing.T)) { synctest.Test(t, f) }

// steps returns the work that n steps added.
func steps(t *testing.T, engines []*engine.Engine, n, names, length int) engine.Stats {
	t.Helper()
	before := engines[0].Stats()
	each(t, engines, func(ctx context.Context, _ int, e *engine.Engine) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = step(ctx, e, len(engines), names, length)
		}
		return err
	})
	s := engines[0].Stats()
	return engine.Stats{Cycles: s.Cycles - before.Cycles, CachedCycles: s.CachedCycles - before.CachedCycles, Operations: s.Operations - before.Operations, Calls: s.Calls - before.Calls}
}

func TestASteadyStepTakesOneBitVectorAndFewCalls(t *testing.T) {
	for threshold, calls := range map[int]int{1 << 20: 1, 4000: 10, 100: 100, engine.Off: 100} {
		onFakeClock(t, func(t *testing.T) {
			engines := start(t, memory(t, 3, communicator.Options{}), engine.Options{FusionThreshold: threshold, CycleTime: time.Second})
			steps(t, engines, 5, 100, 100)
			began := time.Now()
			if got, want := steps(t, engines, 10, 100, 100), (engine.Stats{Cycles: 10, CachedCycles: 10, Operations: 1000, Calls: 10 * calls}); got != want {
				t.Errorf("threshold %d: got %+v, want %+v", threshold, got, want)
			}
			if waited := time.Since(began); waited != 0 {
				t.Errorf("full steps waited %v for more", waited)
			}
		})
	}
}

func TestAChangedShapeOrASmallCacheNeedsTheNamesAgain(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		engines := start(t, memory(t, 2, communicator.Options{}), engine.Options{CacheSize: 4})
		for _, c := range []struct{ names, length, cached int }{{4, 1, 1}, {4, 2, 1}, {5, 2, 0}} {
			if s := steps(t, engines, 1, c.names, c.length); s.CachedCycles != 0 {
				t.Errorf("%+v: the first step was cached: %+v", c, s)
			}
			steps(t, engines, 5, c.names, c.length)
			if s := steps(t, engines, 1, c.names, c.length); s.CachedCycles != c.cached {
				t.Errorf("%+v: a later step had %+v", c, s)
			}
		}
	})
}

func TestCallersThatStartApartComeToShareTheirCycles(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		engines := start(t, memory(t, 2, communicator.Options{}), engine.Options{CycleTime: 10 * time.Millisecond})
		each(t, engines, func(ctx context.Context, rank int, e *engine.Engine) error {
			return commtest.Each(8, func(model int) (err error) {
				for i := 0; i < 50 && err == nil; i++ {
					time.Sleep(time.Duration(model+rank) * time.Millisecond)
					err = engine.Allreduce(e, fmt.Sprint(model), []int64{1}, communicator.Sum).Wait(ctx)
				}
				return err
			})
		})
		if s := engines[0].Stats(); s.Calls > 55 {
			t.Errorf("8 callers of 50 operations each took %+v", s)
		}
	})
}

type event struct {
	Ph, Name string
	Args     map[string]any
}

func readTrace(t *testing.T, path string) (events []event) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(text, &events))
	return events
}

// The timeline shows every call and message, and so tells whether there were any.
func TestAnIdleEngineMakesNoCallAndOutlastsTheTimeout(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "t.json")
		engines := start(t, memory(t, 3, communicator.Options{Timeline: path + "{rank}", Timeout: time.Minute}), engine.Options{})
		steps(t, engines, 3, 10, 1)
		count := func() (n int) {
			for rank := range engines {
				n += len(readTrace(t, fmt.Sprint(path, rank)))
			}
			return n
		}
		time.Sleep(time.Second)
		before := count()
		time.Sleep(24 * time.Hour)
		if after := count(); after != before {
			t.Errorf("%d events in an idle day", after-before)
		}
		steps(t, engines, 1, 10, 1)
	})
}

func TestTheTimelineShowsNegotiationCopiesAndCycles(t *testing.T) {
	for _, cycles := range []bool{false, true} {
		onFakeClock(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "t.json")
			steps(t, start(t, memory(t, 2, communicator.Options{Timeline: path, TimelineCycles: cycles}), engine.Options{}), 1, 3, 5)
			time.Sleep(time.Second)
			seen, open := map[string]any{}, 0
			for _, e := range readTrace(t, path) {
				open += map[string]int{"B": 1, "E": -1, "b": 1, "e": -1}[e.Ph]
				if e.Ph != "e" {
					seen[e.Name] = e.Args["bytes"]
				}
			}
			for name, bytes := range map[string]any{"tensor 2": 20.0, "wait for all ranks": nil, "negotiate": nil, "copy in": 60.0, "allreduce sum int32": 60.0, "copy out": 60.0} {
				if got, ok := seen[name]; !ok || got != bytes {
					t.Errorf("want %q with %v bytes in %v", name, bytes, seen)
				}
			}
			if _, marked := seen["cycle"]; marked != cycles || open != 1 {
				t.Errorf("cycle marks: %v, want %v; %d spans are open, want the bell's alone", marked, cycles, open)
			}
		})
	}
}

func TestNegotiationCanTakeAnotherComm(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.json")
	data, control := world(t, "tcp", 2), memory(t, 2, communicator.Options{Timeline: path})
	must(t, commtest.Each(2, func(rank int) error {
		e, err := engine.New(bounded(t), data[rank], engine.Options{Negotiation: control[rank]})
		for i := 0; i < 10 && err == nil; i++ {
			err = step(bounded(t), e, 2, 1, 10)
		}
		if err != nil {
			return err
		}
		return errors.Join(e.Close(), control[rank].Close())
	}))
	has := func(name string) bool {
		return slices.ContainsFunc(readTrace(t, path), func(e event) bool { return e.Name == name })
	}
	if !has("allreduce and uint8") || has("allreduce sum int32") {
		t.Error("want the bit vectors on the second Comm, and no data")
	}
}

func TestAJoinedRankChangesNoResult(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		engines := start(t, memory(t, 3, communicator.Options{Timeout: time.Minute}), engine.Options{})
		for range 2 {
			ctx := t.Context()
			must(t, commtest.Each(3, func(rank int) error {
				e := engines[rank]
				for batch := range 2 + 3*min(rank, 1) { // rank 0 runs out first
					if err := step(ctx, e, 3-min(batch/2, 1), 2, 3); err != nil {
						return err
					}
				}
				if rank > 0 {
					time.Sleep(50 * time.Second)
					if err := withoutRankZero(ctx, e, rank); err != nil {
						return err
					}
				}
				return e.Join().Wait(ctx)
			}))
		}
	})
}

func withoutRankZero(ctx context.Context, e *engine.Engine, rank int) error {
	sent, gathered := []int8{int8(rank)}, []int8{9, int8(rank), int8(rank)}
	err := errors.Join(
		engine.Broadcast(e, "sent", sent, 2).Wait(ctx), engine.Allgather(e, "gathered", gathered).Wait(ctx),
		expect(engine.Broadcast(e, "lost", []int8{0}, 0).Wait(ctx), communicator.ErrInvalid, 0, "has joined"),
		unchanged[int8](ctx, e, math.MinInt8, math.MaxInt8), unchanged[int64](ctx, e, math.MinInt64, math.MaxInt64),
		unchanged[uint16](ctx, e, 0, math.MaxUint16), unchanged[float32](ctx, e, float32(math.Inf(-1)), float32(math.Inf(1))),
		unchanged(ctx, e, math.Inf(-1), math.Inf(1)), unchanged[communicator.Float16Bits](ctx, e, 0xfc00, 0x7c00),
		unchanged[communicator.BFloat16Bits](ctx, e, 0xff80, 0x7f80))
	bits := []uint32{0xf0f0f0f0}
	err = errors.Join(err, engine.Allreduce(e, "and", bits, communicator.And).Wait(ctx))
	if err == nil && (sent[0] != 2 || bits[0] != 0xf0f0f0f0 || !slices.Equal(gathered, []int8{0, 1, 2})) {
		return fmt.Errorf("got %v, %v and %x", sent, gathered, bits)
	}
	return err
}

func unchanged[T communicator.Element](ctx context.Context, e *engine.Engine, least, greatest T) error {
	want := []T{least, greatest, least}
	for _, op := range []communicator.Operator{communicator.Min, communicator.Max} {
		got := slices.Clone(want)
		if err := engine.Allreduce(e, "extremes", got, op).Wait(ctx); err != nil || !slices.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("the %v of %T is %v, want %v", op, got, got, want))
		}
	}
	return nil
}

func TestAWorldOfOneWorks(t *testing.T) {
	comms := []*communicator.Comm{communicator.Local()}
	closeLater(t, comms)
	engines := start(t, comms, engine.Options{})
	steps(t, engines, 6, 3, 3)
	must(t, engines[0].Join().Wait(bounded(t)))
}

// BenchmarkStep prices the engine's own work, with no other rank and little to copy.
func BenchmarkStep(b *testing.B) {
	comm := communicator.Local()
	defer func() { _ = comm.Close() }()
	e, err := engine.New(b.Context(), comm, engine.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = e.Close() }()
	names, handles, values := make([]string, 200), make([]*engine.Handle, 200), make([]int32, 200)
	for i := range names {
		names[i] = fmt.Sprint("tensor ", i)
	}
	for b.Loop() {
		for i, name := range names {
			handles[i] = engine.Allreduce(e, name, values[i:i+1], communicator.Sum)
		}
		for _, h := range handles {
			if err := h.Wait(b.Context()); err != nil {
				b.Fatal(err)
			}
		}
	}
}
