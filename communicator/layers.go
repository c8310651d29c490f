package communicator

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/internal/inside"
)

// door leads to the parts of a Comm that only this module's layers use.
type door = inside.Door

func (c *Comm) furnish() {
	*inside.Of(&c.door) = inside.Parts{World: &c.world.World, OnClose: c.onClose, Extend: c.extend}
}

func (c *Comm) extend(ctx context.Context, request, reply []byte) (int, error) {
	extension, ok := c.world.backend.(inside.Extension)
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

func (c *Comm) onClose(cleanup func() error) error {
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
