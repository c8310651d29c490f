package communicator

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Send passes buf to another rank of the group, under a tag from 0 to 2^31-1.
// Messages under one tag arrive in order; other tags and peers are independent.
// Send may return before the peer receives, or wait for it, up to the Comm's
// timeout. Only a failure partway through a message fails the group.
func Send[T Element](ctx context.Context, c *Comm, buf []T, peer, tag int) error {
	return c.transfer(ctx, route{peer, tag, true}, len(reduce.Bytes(buf)), func(ctx context.Context, peer int, tag uint64) (started bool, err error) {
		ctx, cancel := c.limit(ctx, peer, "to receive")
		defer cancel()
		// A piece shorter than MaxMessage, even an empty one, ends the message.
		for rest := reduce.Bytes(buf); ; rest, started = rest[MaxMessage:], true {
			err := c.world.backend.Send(ctx, peer, tag, rest[:min(len(rest), MaxMessage)])
			if err != nil || len(rest) < MaxMessage {
				return started, causeOf(ctx, err)
			}
		}
	})
}

// Receive waits for the next message from peer under tag, for as long as ctx
// allows and the peer lives. It returns the number of elements written to buf.
// A message that does not fit is dropped, with [ErrMismatch]. Only a failure
// partway through a message fails the group.
func Receive[T Element](ctx context.Context, c *Comm, buf []T, peer, tag int) (int, error) {
	room, size, total := reduce.Bytes(buf), TypeOf[T]().Size(), 0
	err := c.transfer(ctx, route{peer, tag, false}, len(room), func(ctx context.Context, peer int, tag uint64) (started bool, err error) {
		piece := func(ctx context.Context) (more bool, err error) {
			rest := room[min(total, len(room)):]
			n, err := c.world.backend.Receive(ctx, peer, tag, rest[:min(len(rest), MaxMessage)])
			total += n
			return err == nil && n == MaxMessage, causeOf(ctx, err)
		}
		if more, err := piece(ctx); !more {
			return false, err
		}
		ctx, cancel := c.limit(ctx, peer, "to send the rest")
		defer cancel()
		for {
			if more, err := piece(ctx); !more {
				return true, err
			}
		}
	})
	if err != nil {
		return 0, err
	}
	if total > len(room) || total%size != 0 {
		return 0, Errorf(ErrMismatch, c.members.Ranks[peer], "%s sent %d bytes under tag %d, which do not fit a buffer of %d %v (%d bytes); receive the type that was sent, into a buffer as long",
			c.Describe(peer), total, tag, len(buf), TypeOf[T](), len(room))
	}
	return total / size, nil
}

func (c *Comm) limit(ctx context.Context, peer int, what string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, c.world.options.Timeout, &stalled{c.world, peer, what})
}

// stalled is a message's timeout. Few messages need its text, so it makes that when asked.
type stalled struct {
	world *world
	peer  int
	what  string
}

func (s *stalled) Error() string { return s.Unwrap().Error() }

func (s *stalled) Unwrap() error {
	return Errorf(ErrTimeout, s.peer, "timed out after %v waiting for %s %s; see why in its log, or raise COMMUNICATOR_TIMEOUT if it is only slow",
		s.world.options.Timeout, s.world.info.Describe(s.peer), s.what)
}

// route is one direction of one tag with one peer.
type route struct {
	peer, tag int
	sending   bool
}

// transfer runs move with the route to itself, so that the pieces of two messages never mix.
func (c *Comm) transfer(ctx context.Context, r route, bytes int, move func(ctx context.Context, peer int, tag uint64) (started bool, err error)) error {
	if r.peer < 0 || r.peer >= c.Size() || r.peer == c.Rank() {
		return Errorf(ErrInvalid, NoRank, "%d is not a peer of rank %d; give another rank from 0 to %d", r.peer, c.Rank(), c.Size()-1)
	}
	if r.tag < 0 || r.tag > math.MaxInt32 {
		return Errorf(ErrInvalid, NoRank, "tag %d is out of range; give one from 0 to %d", r.tag, math.MaxInt32)
	}
	ctx, end, err := c.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	started := false
	err = c.messages.claim(ctx, r)
	if err == nil {
		span := c.traceTransfer(r, bytes)
		// Group ids are random, so these ranges do not meet. The tags just above a
		// group's range are left to its fallback collectives.
		started, err = move(ctx, c.members.Ranks[r.peer], c.members.ID+uint64(r.tag))
		span.End(err)
		c.messages.release(r)
	}
	if err == nil {
		return nil
	}
	verb := "receive from"
	if r.sending {
		verb = "send to"
	}
	err = fmt.Errorf("%s %s under tag %d%s: %w", verb, c.Describe(r.peer), r.tag, c.inGroup(), err)
	if started {
		return c.breakOff(err)
	}
	return err
}

// begin registers work outside the collectives. The context that it returns
// also ends with the group, and Close waits for end.
func (c *Comm) begin(parent context.Context) (ctx context.Context, end func(), err error) {
	m := &c.messages
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, nil, context.Cause(c.ctx)
	}
	m.running.Add(1)
	ctx, cancel := context.WithCancelCause(parent)
	unhook := context.AfterFunc(c.ctx, func() { cancel(context.Cause(c.ctx)) })
	return ctx, func() {
		unhook()
		cancel(nil)
		m.running.Done()
	}, nil
}

// messages tracks a group's running sends and receives.
type messages struct {
	mu      sync.Mutex
	busy    map[route]chan struct{}
	running sync.WaitGroup
}

func (m *messages) claim(ctx context.Context, r route) error {
	for ctx.Err() == nil {
		m.mu.Lock()
		freed, busy := m.busy[r]
		if !busy {
			if m.busy == nil {
				m.busy = map[route]chan struct{}{}
			}
			m.busy[r] = make(chan struct{})
			m.mu.Unlock()
			return nil
		}
		m.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (m *messages) release(r route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.busy[r])
	delete(m.busy, r)
}

// drain waits for running work, once the group's context has ended.
func (m *messages) drain() {
	m.mu.Lock()
	running := &m.running // taking the lock lets a begin in progress finish counting
	m.mu.Unlock()
	running.Wait()
}
