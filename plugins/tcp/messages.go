package tcp

import (
	"context"
	"encoding/binary"

	"github.com/fedcomm/fedcomm/internal/pool"
)

// Each tag has a window of its own, so a control link is never held up by
// messages that nobody receives, and what waits at the receiver is bounded.
const (
	window      = 2 << 20
	messageCost = 256 // counted on top of a message's bytes
)

func (b *backend) Send(ctx context.Context, peer int, tag uint64, message []byte) error {
	p, encoded := b.peers[peer], frame(frameMessage, tag, message)
	return b.withPeer(ctx, p, func() bool {
		if p.left || p.outstanding[tag] >= window {
			return false
		}
		if p.outstanding == nil {
			p.outstanding = map[uint64]int{}
		}
		p.outstanding[tag] += len(message) + messageCost
		b.post(p, encoded)
		return true
	})
}

func (b *backend) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error) {
	p := b.peers[peer]
	var message []byte
	err := b.withPeer(ctx, p, func() bool {
		waiting := p.inbox[tag]
		if len(waiting) == 0 {
			return false
		}
		message, waiting[0] = waiting[0], nil
		p.held[tag] -= len(message) + messageCost
		if p.inbox[tag] = waiting[1:]; len(waiting) == 1 {
			delete(p.inbox, tag)
			delete(p.held, tag)
		}
		b.post(p, frame(frameCredit, tag, binary.LittleEndian.AppendUint32(nil, uint32(len(message)+messageCost))))
		return true
	})
	copy(buf, message)
	pool.Bytes.Put(new(message))
	return len(message), err
}

// withPeer retries step under the lock, until it succeeds or no longer can.
func (b *backend) withPeer(ctx context.Context, p *peer, step func() bool) error {
	ctx, cancel := b.within(ctx)
	defer cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return context.Cause(b.ctx)
	}
	done := false
	b.await(ctx, p, func() bool {
		done = step()
		return done || p.gone()
	})
	switch {
	case done:
		return nil
	case b.ctx.Err() != nil:
		return context.Cause(b.ctx)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return hasLeft(p.rank)
}

// within returns a context that also ends with the job.
func (b *backend) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(b.ctx, func() { cancel(context.Cause(b.ctx)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// deliver keeps a message for Receive, and reports false if its window was already full.
func (b *backend) deliver(p *peer, tag uint64, message []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.inbox == nil {
		p.inbox, p.held = map[uint64][][]byte{}, map[uint64]int{}
	}
	if p.held[tag] >= window {
		return false
	}
	p.held[tag] += len(message) + messageCost
	p.inbox[tag] = append(p.inbox[tag], message)
	p.signal()
	return true
}

func (b *backend) credit(p *peer, tag uint64, cost int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.outstanding[tag] > cost {
		p.outstanding[tag] -= cost
	} else {
		delete(p.outstanding, tag)
	}
	p.signal()
}
