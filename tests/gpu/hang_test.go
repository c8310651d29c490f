//go:build linux

package gpu

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
)

// promptly leaves room for a busy machine, and is far below the calls' own limit of 10 minutes.
const promptly = 20 * time.Second

func within(t *testing.T, what string, start time.Time) {
	took := time.Since(start)
	t.Logf("%s took %v", what, took.Round(time.Millisecond))
	if took > promptly {
		t.Errorf("%s took more than %v", what, promptly)
	}
}

// closeAndGone closes a rank, and checks that its plugin process is gone.
func closeAndGone(t *testing.T, host *communicator.Comm) error {
	defer within(t, "Close", time.Now())
	_ = host.Close() // it may report a plugin that had to be killed
	if err := syscall.Kill(host.Info().Process, 0); !errors.Is(err, syscall.ESRCH) {
		return errors.New("the plugin process outlives Close")
	}
	return nil
}

// untilLaunched waits until n calls have entered NCCL. If they never do, the caller's checks fail.
func untilLaunched(ctx context.Context, tr trace, n int) { _ = tr.await(ctx, "ncclLaunch", n) }

func TestARankKilledInsideNCCLIsNamed(t *testing.T) {
	for _, c := range []struct{ kind, fault string }{{"nccl", "hang-call"}, {"nccl", "hang-call,hang-abort"}, {"tcp", "hang-call,hang-abort"}} {
		t.Run(c.kind+" "+c.fault, func(t *testing.T) {
			standIns(t)
			t.Parallel()
			tr := newTrace(t)
			var killed atomic.Pointer[time.Time]
			subject(t, c.kind, "nccl", tr.variable(), "STANDIN_FAULT="+c.fault).Each(t, 4, func(ctx context.Context, r devicetest.Rank) error {
				if r.Host.Rank() == 2 {
					go func() {
						untilLaunched(ctx, tr, 4)
						killed.Store(new(time.Now()))
						_ = syscall.Kill(r.Host.Info().Process, syscall.SIGKILL)
					}()
					return devicetest.Expect(r.Check(ctx, devicetest.Sum(9)), communicator.ErrPluginDied, "rank 2")
				}
				err := devicetest.Expect(r.Check(ctx, devicetest.Sum(9)), communicator.ErrPeerLost, "rank 2")
				if at := killed.Load(); at != nil {
					within(t, "the error", *at)
				}
				return errors.Join(err, closeAndGone(t, r.Host))
			})
		})
	}
}

func TestAHangInsideNCCLTimesOut(t *testing.T) {
	for _, fault := range []string{"hang-call", "hang-launch"} {
		t.Run(fault, func(t *testing.T) {
			standIns(t)
			t.Parallel()
			s := subject(t, "nccl", "nccl", "STANDIN_FAULT="+fault, "0:COMMUNICATOR_TIMEOUT=5s")
			s.Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
				err, code := r.Check(ctx, devicetest.Sum(9)), communicator.ErrTimeout
				if r.Host.Rank() == 1 {
					code = communicator.ErrAborted
				}
				return errors.Join(devicetest.Expect(err, code, "5s inside NCCL"), closeAndGone(t, r.Host))
			})
		})
	}
}

func TestCancellingACallInsideNCCLStopsItEverywhere(t *testing.T) {
	standIns(t)
	tr := newTrace(t)
	subject(t, "nccl", "nccl", tr.variable(), "STANDIN_FAULT=hang-call").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		if r.Host.Rank() == 0 {
			return devicetest.Expect(r.Check(ctx, devicetest.Sum(9)), communicator.ErrAborted, "rank 1", "canceled")
		}
		ctx, cancel := context.WithCancel(ctx)
		go func() {
			untilLaunched(ctx, tr, 2)
			cancel()
		}()
		if err := r.Check(ctx, devicetest.Sum(9)); !errors.Is(err, context.Canceled) {
			return fmt.Errorf("a cancelled call gave: %s", fmt.Sprint(err))
		}
		return nil
	})
	tr.want(t, map[string]int{"ncclCommAbort": 2})
}

func TestClosingInsideNCCLEndsTheCallEverywhere(t *testing.T) {
	for _, kind := range []string{"nccl", "tcp"} {
		standIns(t)
		tr := newTrace(t)
		subject(t, kind, "nccl", tr.variable(), "STANDIN_FAULT=hang-call").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
			if r.Host.Rank() == 0 {
				return devicetest.Expect(r.Check(ctx, devicetest.Sum(9)), communicator.ErrPeerLeft, "rank 1")
			}
			closed := make(chan error)
			go func() {
				untilLaunched(ctx, tr, 2)
				closed <- closeAndGone(t, r.Host)
			}()
			return errors.Join(devicetest.Expect(r.Check(ctx, devicetest.Sum(9)), communicator.ErrClosed), <-closed)
		})
	}
}

func TestClosingAGroupInsideNCCLEndsItsCall(t *testing.T) {
	standIns(t)
	tr := newTrace(t)
	subject(t, "nccl", "nccl", tr.variable(), "STANDIN_FAULT=hang-call").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		g, err := r.Group(ctx, "second")
		if err != nil {
			return err
		}
		if r.Host.Rank() == 0 {
			return devicetest.Expect(g.Check(ctx, devicetest.Sum(9)), communicator.ErrAborted, "rank 1")
		}
		go func() {
			untilLaunched(ctx, tr, 2)
			_ = g.Host.Close() // it may report the call that it cut short
		}()
		return devicetest.Expect(g.Check(ctx, devicetest.Sum(9)), communicator.ErrClosed)
	})
}

func TestCloseOutlastsAnAbortThatHangs(t *testing.T) {
	standIns(t)
	t.Parallel()
	subject(t, "nccl", "nccl", "STANDIN_FAULT=hang-abort").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		g, err := r.Group(ctx, "second")
		if err != nil {
			return err
		}
		return errors.Join(g.Check(ctx, devicetest.Sum(9)), closeAndGone(t, r.Host))
	})
}

func TestAnErrorFromNCCLReachesEveryRank(t *testing.T) {
	standIns(t)
	subject(t, "nccl", "nccl", "1:STANDIN_FAULT=remote-error").Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		code := []communicator.Code{communicator.ErrAborted, communicator.ErrFailed}[r.Host.Rank()]
		return devicetest.Expect(r.Check(ctx, devicetest.Sum(9)), code, "rank 1", "remote process exited", "NCCL_DEBUG")
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
