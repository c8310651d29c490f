package tcp

import (
	"context"
	"sync"
	"time"
)

// cond is a mutex whose holder can wake those who wait for a change. Unlike with
// a sync.Cond, they can wait for other things too.
type cond struct {
	sync.Mutex
	waiters chan struct{}
}

// notify wakes all who wait. The caller holds the lock.
func (c *cond) notify() {
	if c.waiters != nil {
		close(c.waiters)
		c.waiters = nil
	}
}

// try calls step under the lock. If that fails, it returns a channel that closes with the next change.
func (c *cond) try(step func() bool) (done bool, changed <-chan struct{}) {
	c.Lock()
	defer c.Unlock()
	if step() {
		return true, nil
	}
	if c.waiters == nil {
		c.waiters = make(chan struct{})
	}
	return false, c.waiters
}

// await calls step under the lock until it succeeds, and reports false if ctx ended first.
func (c *cond) await(ctx context.Context, step func() bool) bool {
	for {
		done, changed := c.try(step)
		if done {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// tasks are a backend's goroutines. Their context ends last of all, and takes
// every connection with it.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // keeps one from starting once stop waits
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs f in a goroutine, unless the tasks have been stopped.
func (t *tasks) start(f func()) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(f)
	return true
}

// stop ends the context, and waits for the goroutines.
func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// pause waits for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
