// Package wait holds the ways of waiting that obey a context.
package wait

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// A Signal wakes all who wait for a change. Its user's lock guards it.
type Signal struct{ waiters chan struct{} }

// Notify closes the channel that [Signal.Next] last returned.
func (s *Signal) Notify() {
	if s.waiters != nil {
		close(s.waiters)
		s.waiters = nil
	}
}

// Next returns a channel that closes with the next change.
func (s *Signal) Next() <-chan struct{} {
	if s.waiters == nil {
		s.waiters = make(chan struct{})
	}
	return s.waiters
}

// A Cond is a lock with a signal. Unlike with a sync.Cond, a wait on it can end early.
type Cond struct {
	sync.Mutex
	Signal
}

// Try calls step under the lock. If that fails, it returns a channel that closes with the next change.
func (c *Cond) Try(step func() bool) (done bool, changed <-chan struct{}) {
	c.Lock()
	defer c.Unlock()
	if step() {
		return true, nil
	}
	return false, c.Next()
}

// Await calls step under the lock until it succeeds, and reports false if ctx ended first.
func (c *Cond) Await(ctx context.Context, step func() bool) bool {
	for {
		done, changed := c.Try(step)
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

// Ended reports whether ctx is done or past its deadline. On a busy machine, a dial can fail for that deadline before ctx.Err says so.
func Ended(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || limited && !time.Now().Before(deadline)
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Backoff returns a [Sleep] whose pauses grow from first to longest. They are partly
// random, so that those who failed together do not all try again together.
func Backoff(first, longest time.Duration) func(context.Context) bool {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval = first
	pauses.MaxInterval = longest
	return func(ctx context.Context) bool { return Sleep(ctx, pauses.NextBackOff()) }
}
