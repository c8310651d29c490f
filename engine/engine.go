// Package engine runs named collectives in the background, and fuses small ones.
//
// Any goroutine starts an operation under a name, and gets a [Handle] to wait on:
//
//	e, err := engine.New(ctx, comm, engine.Options{})
//	...
//	defer e.Close()
//	a := engine.Allreduce(e, "weights", weights, communicator.Sum)
//	b := engine.Allreduce(e, "biases", biases, communicator.Sum)
//	err = errors.Join(a.Wait(ctx), b.Wait(ctx))
//
// Ranks may start names in any order. An operation runs once every rank has
// started its name. The engine works in cycles: it gathers operations, agrees with
// the other ranks on which are ready, and runs those in as few calls as it can.
// docs/design/engine.md has the details.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/timeline"
)

// Off turns off what a field of [Options] controls, where zero asks for the default.
const Off = -1

const (
	defaultCacheSize = 1024
	maxCacheSize     = 1 << 20
	maxThreshold     = 1 << 30
	// closeLimit is how long Close waits for running work and the other ranks.
	closeLimit = 10 * time.Second
)

// Options tune an [Engine]. The zero value is usable. All ranks must give the same.
type Options struct {
	// FusionThreshold is the most bytes that operations share a call for, up to
	// 1 GiB. Zero lets the engine tune it; with Off each has a call of its own.
	FusionThreshold int
	// CycleTime is the longest that an operation waits for others to share its
	// cycle. The wait ends early once as many are outstanding as of late. Zero lets
	// the engine tune it; with Off nothing waits.
	CycleTime time.Duration
	// CacheSize is how many names the ranks remember, so that they need not send
	// them again: up to 2^20. Zero means 1,024; Off, none.
	CacheSize int
	// Negotiation carries the agreement on what is ready, in place of the Comm that
	// carries the data. It must have the same ranks in the same order.
	Negotiation *communicator.Comm
}

// Stats describe an engine's work so far. All ranks count the same.
type Stats struct {
	Cycles       int // of negotiation
	CachedCycles int // those that took one bit-vector reduction and nothing else
	Operations   int // that ran
	Calls        int // that carried them

	// The values in use, which are 0 if off.
	FusionThreshold int
	CycleTime       time.Duration
	Tuning          bool // the search for those values goes on
}

// Engine is one rank's part of a job's engine. It is safe for concurrent use.
type Engine struct {
	// Groups of its own. The first two are one, unless negotiation has its own Comm.
	data, control, rings *communicator.Comm

	trace *timeline.Writer
	bell  *bell

	ctx     context.Context // ends the running call
	cancel  context.CancelCauseFunc
	wake    chan struct{} // something below has changed
	stopped chan struct{}

	mu       sync.Mutex
	names    map[string]*Handle // outstanding
	queue    []*Handle          // those that the loop has not seen
	peak     int                // most outstanding at once, since the last cycle
	expected int                // as many as there are likely to be
	join     *Handle            // outstanding, or nil
	closing  bool
	ended    error // why nothing can start any more
	stats    Stats
	closeErr error
}

// New starts an engine on groups of its own, so comm stays free for blocking
// calls. Every rank of comm calls it, and ctx bounds only that meeting. Ranks
// with several engines on one Comm must create them in the same order.
func New(ctx context.Context, comm *communicator.Comm, options Options) (*Engine, error) {
	options.CacheSize = cmp.Or(options.CacheSize, defaultCacheSize)
	if err := options.check(comm); err != nil {
		return nil, err
	}
	e := &Engine{
		trace: timeline.Of(comm), names: map[string]*Handle{},
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	roundTrip, err := e.meet(ctx, comm, options)
	if err != nil {
		_ = e.closeGroups() // the first failure is the one to report
		return nil, fmt.Errorf("starting the engine: %w", err)
	}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	e.bell = newBell(e.rings, e.signal)
	go newLoop(e, options, roundTrip).run()
	return e, nil
}

func (o Options) check(comm *communicator.Comm) error {
	switch n := o.Negotiation; {
	case o.FusionThreshold < Off || o.FusionThreshold > maxThreshold:
		return communicator.Invalidf("the fusion threshold is %d; give up to %d bytes, 0 to tune it, or %d for no fusion", o.FusionThreshold, maxThreshold, Off)
	case o.CycleTime < Off || o.CycleTime > time.Minute:
		return communicator.Invalidf("the cycle time is %v; give up to a minute, 0 to tune it, or %d for no wait", o.CycleTime, Off)
	case o.CacheSize < Off || o.CacheSize > maxCacheSize:
		return communicator.Invalidf("the cache size is %d; give up to %d names, 0 for the default, or %d for no cache", o.CacheSize, maxCacheSize, Off)
	case n != nil && (n.Rank() != comm.Rank() || n.Size() != comm.Size()):
		return communicator.Invalidf("this is rank %d of %d for negotiation, but %d of %d for data; give two communicators with the same ranks", n.Rank(), n.Size(), comm.Rank(), comm.Size())
	}
	return nil
}

// meet opens the groups, and checks that the ranks agree on the options. It
// returns how long that call took.
func (e *Engine) meet(ctx context.Context, comm *communicator.Comm, o Options) (roundTrip time.Duration, err error) {
	everyone := make([]int, comm.Size())
	for rank := range everyone {
		everyone[rank] = rank
	}
	e.data, err = comm.Group(ctx, "engine", everyone)
	if err != nil {
		return 0, err
	}
	var separate int64
	if o.Negotiation != nil {
		separate = 1
	}
	fields := []string{"the engine's protocol version", "the fusion threshold", "the cycle time in nanoseconds", "the cache size", "the number of communicators for negotiation"}
	mine := [helloFields]int64{protocolVersion, int64(o.FusionThreshold), int64(o.CycleTime), int64(o.CacheSize), separate}
	all := slices.Repeat(mine[:], comm.Size())
	started := time.Now()
	if err := communicator.Allgather(ctx, e.data, all); err != nil {
		return 0, err
	}
	roundTrip = time.Since(started)
	for i, value := range all {
		if rank, field := i/len(mine), i%len(mine); field < len(fields) && value != all[field] {
			return 0, e.blame(communicator.ErrMismatch, rank, "ranks disagree: %s is %d on %s, but %d on %s; give every rank the same options and version of fedcomm",
				fields[field], all[field], comm.Describe(0), value, comm.Describe(rank))
		}
	}
	e.control = e.data
	if o.Negotiation != nil {
		e.control, err = o.Negotiation.Group(ctx, "engine negotiation", everyone)
		if err != nil {
			return 0, err
		}
	}
	e.rings, err = e.control.Group(ctx, "engine bell", everyone)
	return roundTrip, err
}

// Stats returns the counts as of the latest cycle.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stats
}

// Close ends the engine on every rank, and leaves its Comm open. Operations that
// all ranks have started still run. The rest fail, with [communicator.ErrClosed]
// here and [communicator.ErrPeerLeft] elsewhere. After 10 s it breaks off whatever
// still runs. When it returns, every handle is done.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closing = true
	e.mu.Unlock()
	e.signal()
	e.bell.hurry()
	limit := time.AfterFunc(closeLimit, func() { e.cancel(errClosed) })
	defer limit.Stop()
	<-e.stopped
	return e.closeErr
}

var errClosed = communicator.Errorf(communicator.ErrClosed, communicator.NoRank, "this engine is closed; wait for every handle before Close")

// stop fails what is outstanding, and all that would start later.
func (e *Engine) stop(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ended = cause
	for name, h := range e.names {
		h.finish(fmt.Errorf("operation %q: %w", name, cause))
	}
	if e.join != nil {
		e.join.finish(fmt.Errorf("join: %w", cause))
	}
	e.names, e.queue, e.join = nil, nil, nil
}

func (e *Engine) closeGroups() (err error) {
	for _, group := range []*communicator.Comm{e.data, e.control, e.rings} {
		if group != nil {
			err = errors.Join(err, group.Close())
		}
	}
	return err
}

func (e *Engine) signal() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// blame makes an error that names a rank of the engine by its place in the world.
func (e *Engine) blame(code communicator.Code, rank int, format string, args ...any) error {
	return communicator.Errorf(code, e.data.Membership().Ranks[rank], format, args...)
}
