package tcp

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// Every rank keeps a control link to the keeper: rank 0, or once that has left
// the lowest rank that remains. So a death is seen at once, and news has a way to
// all ranks. A rank passes on a failure before it says goodbye, and so is never
// blamed for leaving because of one.

const (
	// newsLimit is how long a broken connection waits for a better explanation.
	newsLimit = 2 * time.Second
	// settleTime spares the usual end of a job, when all ranks leave together, from
	// a round of news and of dialling for each of them.
	settleTime = 100 * time.Millisecond
)

func (b *backend) fail(cause *communicator.Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failLocked(cause)
}

// failLocked ends the job on all ranks, unless it has already ended here.
func (b *backend) failLocked(cause *communicator.Error) {
	if b.failure == nil && !b.closing {
		b.failure = cause
		b.tellAll(note{Failure: cause})
		b.cancel(cause)
	}
}

// hungUp handles the end of a control link; err is nil after a goodbye. The caller holds mu.
func (b *backend) hungUp(p *peer, err error) {
	switch {
	case err == nil:
		b.depart(p)
	case !p.left:
		if errors.Is(err, io.EOF) {
			err = errors.New("its connection closed without a goodbye")
		}
		b.failLocked(communicator.Errorf(communicator.ErrPeerLost, p.rank,
			"rank %d was lost (%v); see why in its log or its host's, and start the job again", p.rank, err))
		p.left = true
	}
	p.signal()
}

// suspect fails the job with cause, unless a failed connection to p is soon
// explained, or ctx ends. The caller holds mu.
func (b *backend) suspect(ctx context.Context, p *peer, explained func() bool, cause *communicator.Error) {
	brief, cancel := context.WithTimeout(ctx, newsLimit)
	defer cancel()
	if !b.await(brief, p, explained) && ctx.Err() == nil {
		b.failLocked(cause)
	}
}

func unreachable(rank, peer int, address endpoint, err error) *communicator.Error {
	return communicator.Errorf(communicator.ErrPeerLost, peer,
		"rank %d cannot reach rank %d at %v (%v); if rank %d still runs, check the network between them, and its COMMUNICATOR_ADVERTISE",
		rank, peer, address, err, peer)
}

func hasLeft(rank int) error {
	return communicator.Errorf(communicator.ErrPeerLeft, rank, "rank %d has left the job; keep it open until the others are done with it", rank)
}

// depart records a rank's goodbye. The caller holds mu.
func (b *backend) depart(p *peer) {
	if p.left {
		return
	}
	p.left = true
	p.signal()
	b.departed = append(b.departed, p.rank)
	if p.rank == b.keeper || b.rank == b.keeper && len(b.departed) == b.relayed+1 {
		b.spawn(func() {
			if pause(b.ctx, settleTime) {
				b.mu.Lock()
				defer b.mu.Unlock()
				b.findKeeper()
				b.relay()
			}
		})
	}
}

// findKeeper links this rank to the lowest one that remains. The caller holds mu.
func (b *backend) findKeeper() {
	for b.keeper < b.rank && b.ctx.Err() == nil && !b.closing {
		p := b.peers[b.keeper]
		b.post(p)
		b.await(b.ctx, p, func() bool { return !p.sending || len(p.conns) > 0 })
		if !p.left && len(p.conns) > 0 {
			b.log.Debug("linked to the lowest rank that remains", "peer", p.rank)
			return
		}
		b.keeper = max(b.keeper, p.rank+1)
	}
}

// relay tells all ranks who has left, if this is the keeper. The caller holds mu.
func (b *backend) relay() {
	if b.rank == b.keeper && b.relayed < len(b.departed) {
		b.tellAll(note{Departed: b.departed[b.relayed:]})
		b.relayed = len(b.departed)
	}
}
