package tcp

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// This is rank 0's side of joining.

// lingerLimit is how long a failed start waits to give late ranks the reason.
const lingerLimit = 3 * time.Second

// enrol takes a rank into the job, or returns its refusal. The caller holds mu.
func (b *backend) enrol(conn net.Conn, h hello, agree func() error) error {
	started, known := b.meeting.over(), h.From >= 1 && h.From < b.size
	if started && (b.failure != nil || known && b.peers[h.From].left) {
		return errEnded // the rank belongs to the next run, and will call again
	}
	switch {
	case h.Size != b.size || !known:
		h.Failure = communicator.Errorf(communicator.ErrMismatch, h.From,
			"rank %d has a world of %d ranks, but rank 0 has %d; set COMMUNICATOR_WORLD_SIZE alike on every rank", h.From, h.Size, b.size)
		if started {
			return h.Failure
		}
	case b.peers[h.From].joined:
		return communicator.Errorf(communicator.ErrInvalid, h.From,
			"rank %d has already joined this job, from host %s; give each process its own COMMUNICATOR_RANK, and restart all ranks to replace one",
			h.From, b.peers[h.From].card.Host)
	}
	if h.Failure != nil {
		b.failLocked(communicator.AsError(h.Failure))
	}
	if b.failure != nil {
		b.arrive()
		return b.failure
	}
	if err := agree(); err != nil {
		return err
	}
	b.arrive()
	p := b.peers[h.From]
	if p.joined, p.card = true, h.Card; p.card.Address.Host == "" {
		b.meeting.seenAt = hostOf(conn.RemoteAddr())
	}
	b.attach(p, conn)
	if b.meeting.missing != nil {
		b.tell(p, note{Missing: b.meeting.missing})
	}
	address := b.locate(p.card).Address
	b.spawn(func() { b.verify(p, address) })
	return nil
}

func (b *backend) arrive() {
	b.meeting.arrivals++
	b.peers[0].signal()
}

// verify dials a rank's address. Links open late, so a wrong one would otherwise
// show in the middle of the job.
func (b *backend) verify(p *peer, address endpoint) {
	ctx, cancel := context.WithTimeout(b.ctx, min(handshakeLimit, b.joinTimeout/2))
	defer cancel()
	conn, err := b.dial(ctx, "tcp", address.String(), hello{Purpose: toProbe, To: p.rank})
	if err != nil {
		b.fail(communicator.Errorf(communicator.ErrPeerLost, p.rank,
			"rank 0 cannot reach rank %d at %v (%v); on rank %d, set COMMUNICATOR_ADVERTISE to an address that the others reach, or COMMUNICATOR_PORTS to ports that the firewall lets through",
			p.rank, address, err, p.rank))
		return
	}
	_ = conn.Close() // it has served its purpose

	b.mu.Lock()
	defer b.mu.Unlock()
	p.verified = true
	if b.meeting.verified++; b.meeting.verified < b.size-1 || b.failure != nil {
		return
	}
	cards := make([]card, b.size)
	for rank, p := range b.peers {
		cards[rank] = p.card
	}
	b.tellAll(note{Cards: cards})
	b.begin(cards)
}

// missing returns the ranks that hold up the meeting, at least one. Rank 0 also
// passes them on, so that every rank's warnings name them.
func (b *backend) missing() []int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rank == 0 {
		var missing []int
		for _, p := range b.peers[1:] {
			if !p.verified {
				missing = append(missing, p.rank)
			}
		}
		if !slices.Equal(missing, b.meeting.missing) {
			b.meeting.missing = missing
			b.tellAll(note{Missing: missing})
		}
	}
	if len(b.meeting.missing) == 0 {
		return []int{0}
	}
	return b.meeting.missing
}

func (b *backend) tellLatecomers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lingerLimit)
	defer cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rank == 0 && len(b.listeners) > 0 {
		b.await(ctx, b.peers[0], func() bool { return b.meeting.arrivals >= b.size-1 })
	}
}
