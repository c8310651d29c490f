package ncclclient

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// newsLimit is how long an error from NCCL waits for word of a lost rank, which
// would explain it better.
const newsLimit = 500 * time.Millisecond

// clique is a group's NCCL communicators.
type clique struct {
	plugin *Plugin
	host   *communicator.Comm
	id     uint64
	// job ends when a rank is lost, aborts or leaves, none of which NCCL reliably sees.
	job     context.Context
	started atomic.Bool
}

// newClique watches over host's ranks until it closes. It does not start NCCL.
func newClique(ctx context.Context, p *Plugin, host *communicator.Comm) (*clique, error) {
	everyone := make([]int, host.Size())
	for rank := range everyone {
		everyone[rank] = rank
	}
	lookout, err := host.Group(ctx, "nccl", everyone)
	if err != nil {
		return nil, err
	}
	closing, err := host.Group(ctx, "nccl closing", everyone)
	if err != nil {
		return nil, errors.Join(err, lookout.Close())
	}
	c := &clique{plugin: p, host: host, id: lookout.Membership().ID}
	var end context.CancelCauseFunc
	c.job, end = context.WithCancelCause(context.Background())
	if host.Size() > 1 {
		// Nothing is ever sent, so only a failure ends this.
		go func() {
			_, err := communicator.Receive[byte](c.job, lookout, nil, (host.Rank()+1)%host.Size(), 0)
			if cause, ok := errors.AsType[*communicator.Error](err); ok {
				err = cause
			}
			end(err)
		}()
	}
	return c, host.OnClose(func() error {
		end(communicator.Closed())
		isWorld := host.Membership().ID == 0
		if isWorld || !c.started.Load() {
			return errors.Join(lookout.Close(), closing.Close())
		}
		go c.freeOnceAllHaveClosed(closing)
		return lookout.Close()
	})
}

func (c *clique) Supports(call *communicator.Call) bool { return Supports(call) }

func (c *clique) Run(ctx context.Context, call *communicator.Call, address adapter.Pointer) error {
	allocation, reachable, err := c.plugin.place(address)
	if err != nil {
		return err
	}
	// If one rank must cut the call into pieces, all must.
	mustCut := !reachable && call.Length*call.Type.Size() > stagingSize
	return c.inTurn(ctx, mustCut, func(ctx context.Context, anyCut bool) error {
		if anyCut || !reachable {
			return c.plugin.runStaged(ctx, c.id, c.host.Rank(), call, address)
		}
		return c.plugin.run(ctx, c.id, call, allocation, address)
	})
}

// inTurn calls work once this group has NCCL to itself on all its ranks, which
// have just met in a collective. It tells work whether any rank set flag.
//
// A failure aborts the job: ranks inside NCCL hear of nothing less. Abort also
// returns only once the plugin has stopped NCCL, or has been killed.
func (c *clique) inTurn(ctx context.Context, flag bool, work func(ctx context.Context, flag bool) error) error {
	flag, err := c.plugin.winTurn(ctx, c.host, flag)
	if err != nil {
		return c.abort(err)
	}
	err = c.watched(ctx, func(ctx context.Context) error { return work(ctx, flag) })
	if err != nil {
		err = c.abort(err)
	}
	c.plugin.turn.Unlock()
	if err != nil {
		return err
	}
	// No rank may stop its NCCL, or trust its result, until all are done.
	return c.host.Barrier(ctx)
}

// winTurn takes the plugin's turn on all ranks, or on none and tries again.
// NCCL deadlocks if two ranks launch two groups' calls in different orders, and
// so would ranks that waited for one turn while they held another.
func (p *Plugin) winTurn(ctx context.Context, group *communicator.Comm, flag bool) (anyFlag bool, err error) {
	start := time.Now()
	backOff := wait.Backoff(100*time.Microsecond, 20*time.Millisecond)
	for {
		won := p.turn.TryLock()
		votes := []uint8{vote(!won), vote(flag)}
		err := communicator.Allreduce(ctx, group, votes, communicator.Max)
		if err == nil && votes[0] == 0 {
			return votes[1] != 0, nil
		}
		if won {
			p.turn.Unlock()
		}
		if err != nil {
			return false, err
		}
		if limit := group.Options().Timeout; time.Since(start) > limit {
			return false, communicator.Errorf(communicator.ErrTimeout, communicator.NoRank, "timed out after %v waiting for other groups' NCCL calls; make fewer at once, or raise COMMUNICATOR_TIMEOUT", limit)
		}
		backOff(ctx) // if that has ended, the next vote says so
	}
}

func vote(yes bool) uint8 {
	if yes {
		return 1
	}
	return 0
}

// watched calls work with a context that also ends with the job, and with the timeout.
func (c *clique) watched(ctx context.Context, work func(ctx context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.job, func() { cancel(context.Cause(c.job)) })()
	ctx, stop := limit(ctx, c.host)
	defer stop()
	// The others must hear the cause before a plugin that does not stop is killed.
	told := make(chan struct{})
	unhook := context.AfterFunc(ctx, func() {
		defer close(told)
		_ = c.abort(context.Cause(ctx))
	})
	err := work(ctx)
	if !unhook() {
		<-told
		return context.Cause(ctx)
	}
	if err == nil {
		return nil
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(newsLimit):
	}
	cause, info := communicator.AsError(c.explain(err)), c.host.Info()
	if cause.Rank == communicator.NoRank {
		return communicator.Errorf(cause.Code, info.Rank, "on %s: %v", info.Describe(info.Rank), err)
	}
	return cause
}

// explain names this rank in the death of its plugin, which in a world of its own goes by rank 0.
func (c *clique) explain(err error) error {
	cause, info := communicator.AsError(err), c.host.Info()
	if cause.Code != communicator.ErrPluginDied {
		return err
	}
	text := strings.Replace(cause.Message, c.plugin.link.Describe(0), info.Describe(info.Rank), 1)
	return communicator.Errorf(cause.Code, info.Rank, "%s", text)
}

func limit(ctx context.Context, c *communicator.Comm) (context.Context, context.CancelFunc) {
	timeout := c.Options().Timeout
	return context.WithTimeoutCause(ctx, timeout, hang(timeout))
}

// hang is the timeout of a call inside NCCL. It makes its text only when asked.
type hang time.Duration

func (h hang) Error() string { return h.Unwrap().Error() }

func (h hang) Unwrap() error {
	return communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
		"timed out after %v inside NCCL; set NCCL_DEBUG=INFO and COMMUNICATOR_LOG_LEVEL=debug to see why, or raise COMMUNICATOR_TIMEOUT if it is only slow", time.Duration(h))
}

func (c *clique) abort(cause error) error {
	c.host.Abort(cause)
	c.plugin.link.Abort(cause) // a world of its own, unless the communicator is nccl
	return cause
}
