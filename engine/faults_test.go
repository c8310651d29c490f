package engine_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/engine"
)

const noRank = communicator.NoRank

func sum(e *engine.Engine, name string) *engine.Handle {
	return engine.Allreduce(e, name, []int32{1}, communicator.Sum)
}

func TestAMismatchFailsOneNameOnAllRanks(t *testing.T) {
	type starter = func(e *engine.Engine) *engine.Handle
	usual := func(e *engine.Engine) *engine.Handle { return sum(e, "x") }
	from := func(root int) starter {
		return func(e *engine.Engine) *engine.Handle { return engine.Broadcast(e, "x", []int32{1}, root) }
	}
	engines := start(t, memory(t, 3, communicator.Options{}), engine.Options{})
	for _, c := range []struct {
		most, odd    starter
		theirs, ours string
	}{
		{usual, func(e *engine.Engine) *engine.Handle { return engine.Allreduce(e, "x", []float32{1}, communicator.Sum) }, "sum of 1 int32", "sum of 1 float32"},
		{usual, func(e *engine.Engine) *engine.Handle {
			return engine.Allreduce(e, "x", []int32{1, 2}, communicator.Sum)
		}, "of 1 int32", "of 2 int32"},
		{usual, func(e *engine.Engine) *engine.Handle { return engine.Allreduce(e, "x", []int32{1}, communicator.Max) }, "allreduce sum", "allreduce max"},
		{usual, from(0), "allreduce", "broadcast"},
		{from(0), from(-1), "root 0", "root -1"},
	} {
		each(t, engines, func(ctx context.Context, rank int, e *engine.Engine) error {
			for range 6 { // which puts the name in the cache
				if err := c.most(e).Wait(ctx); err != nil {
					return err
				}
			}
			bad := []starter{c.most, c.most, c.odd}[rank](e)
			return errors.Join(sum(e, "y").Wait(ctx), expect(bad.Wait(ctx), communicator.ErrMismatch, 2, `"x"`, "rank 0", "rank 2", c.theirs, c.ours))
		})
	}
}

func TestBadOperationsFailAloneWithTheirCause(t *testing.T) {
	engines := start(t, memory(t, 2, communicator.Options{}), engine.Options{})
	first := sum(engines[0], "twice")
	must(t, expect(sum(engines[0], "twice").Wait(bounded(t)), communicator.ErrInvalid, noRank, "still outstanding"))
	must(t, errors.Join(sum(engines[1], "twice").Wait(bounded(t)), first.Wait(bounded(t))))
	each(t, engines, func(ctx context.Context, _ int, e *engine.Engine) error {
		raw := func(kind communicator.Kind, element communicator.Type, bytes int) error {
			return e.Start("x", communicator.Call{Kind: kind, Type: element, Operator: communicator.Sum}, make([]byte, bytes)).Wait(ctx)
		}
		return errors.Join(
			expect(sum(e, "").Wait(ctx), communicator.ErrInvalid, noRank, "0 bytes"),
			expect(sum(e, strings.Repeat("x", 201)).Wait(ctx), communicator.ErrInvalid, noRank, "201 bytes"),
			expect(engine.Allreduce(e, "x", []float32{1}, communicator.Xor).Wait(ctx), communicator.ErrUnsupported, noRank, "xor"),
			expect(engine.Broadcast(e, "x", []int8{1}, 2).Wait(ctx), communicator.ErrInvalid, noRank, "root 2"),
			expect(engine.Allgather(e, "x", []int8{1, 2, 3}).Wait(ctx), communicator.ErrInvalid, noRank, "equal blocks"),
			expect(raw(communicator.KindReduceScatter, communicator.Int8, 2), communicator.ErrUnsupported, noRank, "reduce-scatter"),
			expect(raw(communicator.KindAllreduce, communicator.Int32, 6), communicator.ErrInvalid, noRank, "6 bytes"),
			expect(raw(communicator.KindAllreduce, 99, 6), communicator.ErrUnsupported, noRank, "type(99)"),
			step(ctx, e, 2, 3, 3))
	})
}

func TestRanksMustAgreeOnTheOptions(t *testing.T) {
	comms := memory(t, 2, communicator.Options{})
	must(t, commtest.Each(2, func(rank int) error {
		_, err := engine.New(bounded(t), comms[rank], engine.Options{CacheSize: 7 + rank})
		_, refused := engine.New(bounded(t), comms[rank], engine.Options{FusionThreshold: -5})
		return errors.Join(expect(err, communicator.ErrMismatch, 1, "cache size is 7 on rank 0, but 8 on rank 1"), expect(refused, communicator.ErrInvalid, noRank, "-5"))
	}))
}

func TestAnEngineOfAnotherVersionIsNamed(t *testing.T) {
	comms := memory(t, 2, communicator.Options{})
	must(t, commtest.Each(2, func(rank int) error {
		if rank == 0 {
			_, err := engine.New(bounded(t), comms[0], engine.Options{})
			return expect(err, communicator.ErrMismatch, 1, "protocol version is 1 on rank 0, but 2 on rank 1")
		}
		group, err := comms[1].Group(bounded(t), "engine", []int{0, 1})
		if err != nil {
			return err
		}
		return communicator.Allgather(bounded(t), group, []int64{16: 2, 31: 7})
	}))
}

func TestAStallIsWarnedOfAndThenTimesOut(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var log bytes.Buffer
		var logging sync.Mutex
		// 20 ranks put some two hops from rank 0 in the bell's tree.
		logger := hclog.New(&hclog.LoggerOptions{Output: &log, Mutex: &logging})
		engines := start(t, memory(t, 20, communicator.Options{Timeout: 50 * time.Second, Logger: logger}), engine.Options{})
		var handles []*engine.Handle
		for rank, e := range engines {
			for name, lacks := range map[string]bool{"a": rank == 19, "b": rank == 19 || rank == 3} {
				if !lacks {
					handles = append(handles, sum(e, name))
				}
			}
		}
		time.Sleep(15 * time.Second)
		logging.Lock()
		text := log.String()
		logging.Unlock()
		if !strings.Contains(text, `rank 3 lacks "b"; rank 19 lacks "a", "b"`) || strings.Count(text, "\n") != 19 {
			t.Errorf("want one warning from each waiting rank, got:\n%s", text)
		}
		if cycles := engines[0].Stats().Cycles; cycles > 25 {
			t.Errorf("%d cycles while nothing happened", cycles)
		}

		began, late := time.Now(), []int32{1}
		must(t, engine.Allreduce(engines[19], "a", late, communicator.Sum).Wait(t.Context()))
		if waited := time.Since(began); late[0] != 20 || waited > 100*time.Millisecond {
			t.Errorf("the late rank got %d after %v", late[0], waited)
		}
		failed := 0
		for _, h := range handles {
			if err := h.Wait(t.Context()); err != nil {
				must(t, expect(err, communicator.ErrTimeout, 3, `rank 3 lacks "b"; rank 19 lacks "b"`))
				failed++
			}
		}
		if failed != 18 {
			t.Errorf("%d handles failed, want the 18 of b", failed)
		}
		must(t, expect(sum(engines[3], "b").Wait(t.Context()), communicator.ErrTimeout, 3))
	})
}

func TestCloseCompletesOrFailsEveryHandle(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		comms := memory(t, 2, communicator.Options{})
		engines, ctx := start(t, comms, engine.Options{CycleTime: time.Minute}), t.Context()
		both := []*engine.Handle{sum(engines[0], "both"), sum(engines[1], "both")}
		mine, theirs := sum(engines[0], "mine"), sum(engines[1], "theirs")
		ended, cancel := context.WithCancel(ctx)
		cancel()
		if err := mine.Wait(ended); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled wait gave %v", err)
		}
		began := time.Now()
		must(t, errors.Join(engines[0].Close(), engines[0].Close(), both[0].Wait(ended), both[1].Wait(ctx),
			expect(mine.Wait(ended), communicator.ErrClosed, noRank, `"mine"`),
			expect(theirs.Wait(ctx), communicator.ErrPeerLeft, 0, "closed its engine"),
			expect(sum(engines[0], "later").Wait(ended), communicator.ErrClosed, noRank),
			expect(engines[1].Join().Wait(ctx), communicator.ErrPeerLeft, 0),
			commtest.Each(2, func(rank int) error { return comms[rank].Barrier(ctx) })))
		if waited := time.Since(began); waited != 0 {
			t.Errorf("closing took %v", waited)
		}
	})
}

func TestCloseRunsWhatAnotherRankStartedInTheMiddleOfACycle(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		engines := start(t, memory(t, 2, communicator.Options{}), engine.Options{})
		sum(engines[1], "early")
		time.Sleep(100 * time.Millisecond) // rank 1 has reported, and has not rung yet
		theirs, mine := sum(engines[1], "both"), sum(engines[0], "both")
		must(t, errors.Join(engines[0].Close(), mine.Wait(t.Context()), theirs.Wait(t.Context())))
	})
}

func TestAJoinTimesOutOnlyOnceTheOthersFallSilent(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var log bytes.Buffer
		engines := start(t, memory(t, 2, communicator.Options{Timeout: 50 * time.Second, Logger: hclog.New(&hclog.LoggerOptions{Output: &log})}), engine.Options{})
		join := engines[0].Join()
		for range 5 {
			time.Sleep(30 * time.Second)
			must(t, sum(engines[1], "x").Wait(t.Context()))
		}
		must(t, expect(join.Wait(t.Context()), communicator.ErrTimeout, 1, "rank 1 has not joined"))
		if !strings.Contains(log.String(), "still waiting: rank 1 has not joined") {
			t.Errorf("want a warning, got:\n%s", &log)
		}
	})
}

func TestCloseDoesNotWaitForAFrozenRank(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		members, err := commtest.ConnectMemory(t.Context(), 2, communicator.Options{})
		must(t, err)
		comms := []*communicator.Comm{members[0].Comm, members[1].Comm}
		closeLater(t, comms)
		engines := start(t, comms, engine.Options{})
		thaw, err := members[1].Freeze()
		must(t, err)
		defer thaw()
		h, began := sum(engines[0], "x"), time.Now()
		must(t, errors.Join(engines[0].Close(), expect(h.Wait(t.Context()), communicator.ErrClosed, noRank)))
		if waited := time.Since(began); waited > 20*time.Second {
			t.Errorf("closing took %v", waited)
		}
	})
}

func TestTheEndOfARankFailsTheOthersHandles(t *testing.T) {
	for _, backend := range []string{"memory", "tcp", "federated"} {
		for code, end := range map[communicator.Code]func(c *communicator.Comm){
			communicator.ErrAborted:  func(c *communicator.Comm) { c.Abort(errors.New("no more")) },
			communicator.ErrPeerLeft: func(c *communicator.Comm) { _ = c.Close() },
		} {
			t.Run(fmt.Sprint(backend, " ", code), func(t *testing.T) {
				comms := world(t, backend, 3)
				engines := start(t, comms, engine.Options{})
				handles := []*engine.Handle{engines[0].Join(), sum(engines[1], "x")}
				own := sum(engines[2], "y")
				time.Sleep(50 * time.Millisecond) // long enough, most times, for all to doze
				end(comms[2])
				soon, cancel := context.WithTimeout(t.Context(), 20*time.Second) // before a stall would wake them
				defer cancel()
				for _, h := range handles {
					must(t, expect(h.Wait(soon), code, 2))
				}
				if _, ok := errors.AsType[*communicator.Error](own.Wait(bounded(t))); !ok {
					t.Error("the rank's own handle did not fail")
				}
			})
		}
	}
}
