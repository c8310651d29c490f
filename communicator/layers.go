package communicator

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// This file is for layers over a Comm, such as a device adapter. Trainers need none of it.

// Extension is a [Backend] that takes requests of its own design, as the nccl
// plugin does for calls on device memory.
type Extension interface {
	// Extend answers a request of up to [MaxMessage] bytes by writing into reply, and
	// returns the length written.
	Extend(ctx context.Context, request, reply []byte) (int, error)
}

// Extend passes a request to the backend's [Extension], and returns the length of
// its reply. It involves no other rank, unless the request makes it.
func (c *Comm) Extend(ctx context.Context, request, reply []byte) (int, error) {
	extension, ok := c.world.backend.(Extension)
	if !ok {
		return 0, Errorf(ErrUnsupported, NoRank, "communicator %q takes no requests of its own; choose one that does", c.world.info.Name)
	}
	if len(request) > MaxMessage {
		return 0, Errorf(ErrInvalid, NoRank, "a request of %d bytes is past the limit of %d; split it", len(request), MaxMessage)
	}
	ctx, end, err := c.begin(ctx)
	if err != nil {
		return 0, err
	}
	defer end()
	n, err := extension.Extend(ctx, request, reply[:min(len(reply), MaxMessage)])
	return n, causeOf(ctx, err)
}

// SetValue keeps a layer's state with the world, for all its groups. As with a
// context's values, key should be of a type of the layer's own.
func (c *Comm) SetValue(key, value any) { c.world.values.Store(key, value) }

// Value returns what [Comm.SetValue] has kept under key, or nil.
func (c *Comm) Value(key any) any {
	value, _ := c.world.values.Load(key)
	return value
}

// OnClose has Close call cleanup last, once the group's calls have ended and, for
// the world, its plugin has stopped. Later cleanups run first. If the group is
// already closed, OnClose calls cleanup at once and returns [ErrClosed].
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
