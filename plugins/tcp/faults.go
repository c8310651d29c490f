package tcp

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/encrypted"
)

const (
	// newsLimit is how long a broken connection waits for a better explanation.
	newsLimit = 2 * time.Second
	// settleTime spares the usual end of a job, when all ranks leave together, from
	// a round of news and of dialling for each of them.
	settleTime = 100 * time.Millisecond
	// farewellLimit bounds the wait for last words to reach the other ranks.
	farewellLimit = 3 * time.Second
)

// fail ends the job on all ranks, unless it has already ended here.
func (m *mesh) fail(cause *communicator.Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failLocked(cause)
}

func (m *mesh) failLocked(cause *communicator.Error) {
	if m.members.fail(cause) {
		m.queueToLinked(encodeJSON(frameNotice, 0, notice{Failure: cause}))
		m.endJob(cause)
	}
}

// standing returns the job's failure, if it has one, and whether a rank has left.
func (m *mesh) standing(rank int) (failure *communicator.Error, left bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.members.failure, rank >= 0 && rank < len(m.peers) && m.members.left[rank]
}

func (m *mesh) closing() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.members.closing
}

// heed acts on another rank's notice.
func (m *mesh) heed(_ int, _ uint64, news notice) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if news.Failure != nil {
		m.failLocked(communicator.AsError(news.Failure))
	}
	for _, rank := range news.Departed {
		if rank >= 0 && rank < len(m.peers) && rank != m.members.self {
			m.depart(m.peers[rank])
		}
	}
}

// detach handles the end of a connection; err is nil after a goodbye.
func (m *mesh) detach(p *peer, conn net.Conn, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Under the lock, so a peer that sees this and calls again is known to have left.
	_ = conn.Close()
	p.conns = slices.DeleteFunc(p.conns, func(c net.Conn) bool { return c == conn })
	if err == nil {
		m.depart(p)
	} else if !m.members.left[p.rank] {
		m.failLocked(lost(m.members.self, p.rank, err))
		m.members.left[p.rank] = true
	}
	m.changed(p)
}

// suspect fails the job with cause, unless a failed connection is soon explained,
// or ctx ends. It calls explained under the lock.
func (m *mesh) suspect(ctx context.Context, explained func() bool, cause *communicator.Error) {
	brief, cancel := context.WithTimeout(ctx, newsLimit)
	defer cancel()
	if !m.mu.Await(brief, explained) && ctx.Err() == nil {
		m.fail(cause)
	}
}

// depart records a rank's goodbye. The caller holds the lock.
func (m *mesh) depart(p *peer) {
	work := m.members.depart(p.rank)
	m.changed(p)
	if !work {
		return
	}
	m.tasks.start(func() {
		if wait.Sleep(m.job, settleTime) {
			m.findCoordinator()
			m.relayDepartures()
		}
	})
}

// findCoordinator links this rank to the lowest one that remains.
func (m *mesh) findCoordinator() {
	for m.job.Err() == nil {
		m.mu.Lock()
		p := m.peers[m.members.coordinator]
		if p.rank == m.members.self {
			m.mu.Unlock()
			return
		}
		m.queue(p)
		m.mu.Unlock()

		found := false
		m.mu.Await(m.job, func() bool {
			if p.sending && len(p.conns) == 0 {
				return false
			}
			found = len(p.conns) > 0 && !m.members.left[p.rank]
			if !found {
				m.members.passOver(p.rank)
			}
			return true
		})
		if found {
			m.log.Debug("linked to the lowest rank that remains", "peer", p.rank)
			return
		}
	}
}

func (m *mesh) relayDepartures() {
	m.mu.Lock()
	defer m.mu.Unlock()
	ranks := m.members.takeUnrelayed()
	if len(ranks) > 0 {
		m.queueToLinked(encodeJSON(frameNotice, 0, notice{Departed: ranks}))
	}
}

// flush waits briefly until all that is queued has been written.
func (m *mesh) flush() { m.awaitAll(func(p *peer) bool { return !p.sending }) }

// close says goodbye on every link, and ends the job here.
func (m *mesh) close() {
	m.relayDepartures()
	m.mu.Lock()
	m.queueToLinked(encodeFrame(frameGoodbye, 0, nil))
	m.members.closing = true
	m.mu.Unlock()
	m.endJob(communicator.Closed())
	// A peer hangs up once it has read the goodbye, and so all that came before it.
	m.awaitAll(func(p *peer) bool { return !p.linked() })
}

func (m *mesh) awaitAll(ready func(p *peer) bool) {
	ctx, cancel := context.WithTimeout(m.tasks.ctx, farewellLimit)
	defer cancel()
	for _, p := range m.peers {
		m.mu.Await(ctx, func() bool { return ready(p) })
	}
}

func lost(rank, peer int, err error) *communicator.Error {
	if encrypted.Altered(err) {
		return altered(rank, peer, err)
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("its connection closed without a goodbye")
	}
	return communicator.Errorf(communicator.ErrPeerLost, peer, "rank %d was lost (%v); see why in its log or its host's, and start the job again", peer, err)
}

func altered(rank, peer int, err error) *communicator.Error {
	return communicator.Errorf(communicator.ErrTampered, peer,
		"data was altered on its way between rank %d and rank %d (%v); no wrong value was used, but have the network between them checked", rank, peer, err)
}

func unreachable(rank, peer int, address endpoint, err error) *communicator.Error {
	return communicator.Errorf(communicator.ErrPeerLost, peer,
		"rank %d cannot reach rank %d at %v (%v); if rank %d still runs, check the network between them, and its COMMUNICATOR_ADVERTISE",
		rank, peer, address, err, peer)
}
