package communicator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/internal/collective/liveness"
)

const missingLimit = 3 * time.Second

// watch ends the running collective when its context or its time runs out. The
// timer and the hook on the context outlast a call, so that a stream of small
// calls neither allocates nor disturbs the runtime's timers.
type watch struct {
	mu      sync.Mutex
	running bool
	header  Header
	started time.Time
	warned  time.Duration // how long the call had run at the last warning

	timer *time.Timer
	armed bool

	done   <-chan struct{}
	unhook func() bool
}

func (c *Comm) warnEvery() time.Duration { return liveness.WarnEvery(c.world.options.Timeout) }

func (c *Comm) enter(ctx context.Context) {
	w := &c.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.header, w.started, w.warned = true, c.call.Header(), time.Now(), 0
	if w.timer == nil {
		w.timer = time.AfterFunc(c.warnEvery(), c.inspect)
	} else if !w.armed {
		w.timer.Reset(c.warnEvery())
	}
	w.armed = true
	if ctx.Done() != w.done {
		c.hook(ctx)
	}
}

func (c *Comm) hook(ctx context.Context) {
	w := &c.watch
	if w.unhook != nil {
		w.unhook()
	}
	w.done = ctx.Done()
	w.unhook = context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.running && w.done == ctx.Done() {
			c.cancel(context.Cause(ctx))
		}
	})
}

func (c *Comm) exit() {
	c.watch.mu.Lock()
	defer c.watch.mu.Unlock()
	c.watch.running = false
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.unhook != nil {
		w.unhook()
	}
}

// inspect warns about, or times out, a call that has run too long.
func (c *Comm) inspect() {
	w := &c.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	due := func() time.Duration {
		return min(w.warned+c.warnEvery(), c.world.options.Timeout) - time.Since(w.started)
	}
	if w.running && due() <= 0 {
		header := w.header
		w.mu.Unlock()
		ctx, cancel := context.WithTimeout(c.ctx, missingLimit)
		missing, err := c.group.Missing(ctx)
		cancel()
		w.mu.Lock()
		if w.running && w.header == header {
			w.warned = time.Since(w.started)
			c.report(header, w.warned, missing, err)
		}
	}
	w.armed = w.running && c.ctx.Err() == nil
	if w.armed {
		w.timer.Reset(due())
	}
}

func (c *Comm) report(header Header, waited time.Duration, missing []int, err error) {
	info, rank, who := c.world.info, NoRank, "the other ranks"
	if len(missing) > 0 {
		rank, who = missing[0], info.DescribeAll(missing)
	}
	switch {
	case waited < c.world.options.Timeout:
		c.world.options.Logger.Warn("still waiting for "+who+" in "+header.String()+c.inGroup(), "waited", waited.Round(100*time.Millisecond), "limit", c.world.options.Timeout)
	case errors.Is(err, ErrPluginDied):
		c.cancel(err)
	case header.Call().Number == 0 && c.members.ID != 0:
		c.cancel(Errorf(ErrTimeout, rank, "timed out after %v waiting for %s; every member must call Group with this name and the same ranks", c.world.options.Timeout, who))
	default:
		c.cancel(Errorf(ErrTimeout, rank, "timed out after %v waiting for %s; see why in its log, or raise COMMUNICATOR_TIMEOUT if it is only slow", c.world.options.Timeout, who))
	}
}
