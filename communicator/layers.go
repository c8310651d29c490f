package communicator

import (
	"errors"
	"slices"
	"sync"
)

// OnClose has [Comm.Close] call cleanup last, once c's calls have ended and, for
// the world, its plugin has stopped. Later cleanups run first. If c is already
// closed, OnClose calls cleanup at once and returns [ErrClosed].
func (c *Comm) OnClose(cleanup func() error) error {
	c.cleanups.mu.Lock()
	done := c.cleanups.done
	if !done {
		c.cleanups.list = append(c.cleanups.list, cleanup)
	}
	c.cleanups.mu.Unlock()
	if done {
		return errors.Join(errClosed, cleanup())
	}
	return nil
}

type cleanups struct {
	mu   sync.Mutex
	list []func() error
	done bool
}

func (c *cleanups) run() (err error) {
	c.mu.Lock()
	list := c.list
	c.list, c.done = nil, true
	c.mu.Unlock()
	for _, cleanup := range slices.Backward(list) {
		err = errors.Join(err, cleanup())
	}
	return err
}
