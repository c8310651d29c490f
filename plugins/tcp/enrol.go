package tcp

import (
	"context"
	"crypto/rand"
	"net"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// lingerLimit is how long a failed start waits to give late ranks the reason.
const lingerLimit = 3 * time.Second

// roll is rank 0's record of who has come to the rendezvous.
type roll struct {
	entries  []entry
	arrivals int // ranks that have come, or been told of a failure
	verified int
}

type entry struct {
	address  peerAddress
	joined   bool // it has reached rank 0
	verified bool // rank 0 has reached it
}

func (r *rendezvous) listenAsRankZero() error {
	d := r.dialer
	mine, err := r.acceptor.open(d.address.Host)
	if err != nil {
		return err
	}
	if d.advertise == (endpoint{}) {
		mine.Address = endpoint{} // each rank goes on using the address that got it here
	}
	d.generation = rand.Text()
	r.roll.entries[0].address = mine
	r.acceptor.serve()
	return nil
}

// enrol takes a rank into the job, or returns its refusal.
func (r *rendezvous) enrol(conn net.Conn, h hello, agree func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := r.dialer.size
	failure, left := r.mesh.standing(h.From)
	switch {
	case r.over() && (failure != nil || left):
		return errEnded // the rank belongs to the next run, and will call again
	case h.Size != size || h.From < 1 || h.From >= size:
		h.Failure = communicator.Errorf(communicator.ErrMismatch, h.From,
			"rank %d has a world of %d ranks, but rank 0 has %d; set COMMUNICATOR_WORLD_SIZE alike on every rank", h.From, h.Size, size)
		if r.over() {
			return h.Failure
		}
	case r.roll.entries[h.From].joined:
		return communicator.Errorf(communicator.ErrInvalid, h.From,
			"rank %d has already joined this job, from host %s; give each process its own COMMUNICATOR_RANK, and restart all ranks to replace one",
			h.From, r.roll.entries[h.From].address.Host)
	}
	if h.Failure != nil && failure == nil {
		failure = communicator.AsError(h.Failure)
		r.mesh.fail(failure)
	}
	if failure != nil {
		r.noteArrival()
		return failure
	}
	if err := r.mesh.adopt(h.From, conn, agree); err != nil {
		return err
	}
	r.noteArrival()
	r.roll.entries[h.From] = entry{address: h.Address, joined: true}
	if h.Address.Address.Host == "" {
		r.seenAt = hostOf(conn.RemoteAddr())
	}
	if r.missing != nil {
		r.mesh.send(h.From, encodeJSON(frameProgress, 0, progress{Missing: r.missing}))
	}
	address := r.locate(h.Address).Address
	r.mesh.tasks.start(func() { r.verify(h.From, address) })
	return nil
}

func (r *rendezvous) noteArrival() {
	r.roll.arrivals++
	r.mu.Notify()
}

// verify dials a rank's address. Links open late, so a wrong one would otherwise
// show in the middle of the job.
func (r *rendezvous) verify(rank int, address endpoint) {
	ctx, cancel := context.WithTimeout(r.mesh.job, min(handshakeLimit, r.dialer.joinTimeout/2))
	defer cancel()
	conn, err := r.dialer.dial(ctx, "tcp", address.String(), hello{Purpose: toProbe, To: rank})
	if err != nil {
		r.mesh.fail(communicator.Errorf(communicator.ErrPeerLost, rank,
			"rank 0 cannot reach rank %d at %v (%v); on rank %d, set COMMUNICATOR_ADVERTISE to an address that the others reach, or COMMUNICATOR_PORTS to ports that the firewall lets through",
			rank, address, err, rank))
		return
	}
	_ = conn.Close() // it has served its purpose

	r.mu.Lock()
	defer r.mu.Unlock()
	r.roll.entries[rank].verified = true
	r.roll.verified++
	if r.roll.verified < r.dialer.size-1 || r.mesh.job.Err() != nil {
		return
	}
	var addresses []peerAddress
	for _, e := range r.roll.entries {
		addresses = append(addresses, e.address)
	}
	r.mesh.sendToLinked(encodeJSON(frameProgress, 0, progress{Addresses: addresses}))
	r.finish(addresses)
}

// announceMissing lets every rank's warnings name those that have not come. The caller holds the lock.
func (r *rendezvous) announceMissing() {
	var missing []int
	for rank, e := range r.roll.entries {
		if rank > 0 && !e.verified {
			missing = append(missing, rank)
		}
	}
	if !slices.Equal(missing, r.missing) {
		r.missing = missing
		r.mesh.sendToLinked(encodeJSON(frameProgress, 0, progress{Missing: missing}))
	}
}

// awaitLatecomers keeps rank 0 listening for a moment after a failed start.
func (r *rendezvous) awaitLatecomers(ctx context.Context) {
	if r.dialer.rank != 0 || len(r.acceptor.listeners) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lingerLimit)
	defer cancel()
	r.mu.Await(ctx, func() bool { return r.roll.arrivals >= r.dialer.size-1 })
}
