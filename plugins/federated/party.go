package federated

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/secure"
)

const (
	// briefly bounds waits that only guard against further mishap.
	briefly = 3 * time.Second
	// longestDelivery caps the hub's grace period, where Close waits for that.
	longestDelivery = 30 * time.Minute

	// leastWindow keeps a short link busy, and stays in cache.
	leastWindow = 1 << 20
	// fastestLink, in bytes a second, sizes the window from the round trip alone.
	// A window that had to grow would cost the first large calls extra round trips.
	fastestLink = 500e6
)

// party is the backend. It keeps all that it has sent until no one can need it
// again, so that any link, to any run of the hub, can take over from the last.
type party struct {
	id      roster.Identity
	info    communicator.Info
	address string
	log     hclog.Logger

	life    context.Context // ends when the party wants no link any more
	endLife context.CancelFunc
	gone    chan struct{} // closed when it has none, for good
	failed  chan struct{} // closed when failure is set
	hubLost atomic.Bool   // it gave up dialling
	// deliveryLimit bounds Close while a message may not have reached the hub.
	deliveryLimit time.Duration

	mu       sync.Mutex
	changed  wait.Signal
	join     hubwire.Join  // all that a hub must know to seat this party
	link     *hubwire.Link // nil between links
	grace    time.Duration // how long the hub waits for a party without a link
	failure  error
	farewell hubwire.Frame // the last frame of the job, once there is one
	absent   []int         // before the start
	credit   int
	shortest time.Duration // round trip on this link
	groups   map[uint64]*group
	peers    map[int]*peer
	left     []bool
	unread   int               // bytes of messages that wait for Receive
	world    *secure.Handshake // what tunnels are made from

	warnedOfPair bool // of a group of two, which needs saying only once
}

func newParty(id roster.Identity, address, job string, masked bool, log hclog.Logger) *party {
	p := &party{
		id: id, address: address, log: log, gone: make(chan struct{}), failed: make(chan struct{}),
		join:   hubwire.Join{Purpose: hubwire.ToWork, Roster: id.Roster.Fingerprint(), Job: job, Parties: id.Selection, Masked: masked, Incarnation: make([]byte, hubwire.IncarnationSize)},
		groups: map[uint64]*group{}, peers: map[int]*peer{}, left: make([]bool, len(id.Parties())),
	}
	rand.Read(p.join.Incarnation)
	p.life, p.endLife = context.WithCancel(context.Background())
	return p
}

func (p *party) Info() communicator.Info { return p.info }

// await waits until ready holds, the job fails or ctx ends. The caller holds p.mu.
func (p *party) await(ctx context.Context, s *wait.Signal, ready func() bool) error {
	for {
		switch {
		case p.failure != nil:
			return p.failure
		case ready():
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		changed := s.Next()
		p.mu.Unlock()
		select {
		case <-changed:
		case <-p.failed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
}

// post sends f if there is a link. The caller holds p.mu, and keeps what the next link needs.
func (p *party) post(f hubwire.Frame) {
	if p.link != nil {
		p.link.Post(f.Share())
	}
}

// window is how many bytes a group may have in flight. The caller holds p.mu.
func (p *party) window() int {
	return min(p.credit, max(leastWindow, int(p.shortest.Seconds()*fastestLink)))
}

// fail ends every wait with cause, unless there was an earlier one. The caller holds p.mu.
func (p *party) fail(cause error) {
	if p.failure == nil {
		p.failure = cause
		close(p.failed)
	}
}

// abandon fails the job here and at the hub. The caller holds p.mu.
func (p *party) abandon(cause *communicator.Error) {
	if p.failure == nil {
		p.fail(cause)
		p.farewell = hubwire.Failure(cause)
		p.post(p.farewell)
	}
}

func (p *party) tampered(evidence error) *communicator.Error {
	return communicator.Errorf(communicator.ErrTampered, communicator.NoRank,
		"%s found that the hub has altered data, or is faulty: %v; no wrong value was used, but do not run again until the hub has been checked",
		p.info.Describe(p.info.Rank), evidence)
}

func (p *party) Abort(cause *communicator.Error) {
	p.mu.Lock()
	p.abandon(cause)
	p.mu.Unlock()
	p.awaitReceipt(briefly)
}

// Close stays until the others have all that it sent, so that it can still refill a restarted hub.
// That takes a round trip, unless a link is down, and such a link gets the whole grace period.
func (p *party) Close() error {
	p.mu.Lock()
	p.awaitFor(briefly, p.settled)
	// Not for subgroups: after a restart, two parties may each hold one that the other has forgotten.
	if p.failure == nil && !p.worldSettled() {
		p.log.Info("staying until every party has its last result; this party's own are complete", "limit", p.deliveryLimit.String())
		p.awaitFor(p.deliveryLimit, p.worldSettled)
	}
	leaving, unsent := p.failure == nil, p.unacknowledged()
	if leaving {
		p.fail(communicator.Closed())
		p.farewell = hubwire.Frame{Kind: hubwire.KindLeft}
		p.post(p.farewell)
	}
	p.mu.Unlock()
	if p.awaitReceipt(briefly) || !leaving && !p.hubLost.Load() {
		return nil
	}
	if len(unsent) > 0 {
		return communicator.Errorf(communicator.ErrPeerLost, communicator.NoRank,
			"the hub at %s did not answer, so the last messages to %s may not have arrived; check the hub and the network", p.address, p.info.DescribeAll(unsent))
	}
	if leaving {
		p.log.Warn("left without an answer from the hub; this party's own results are complete")
	}
	return nil
}

// awaitFor is await with a limit in place of a context. Its caller looks at the state afterwards.
func (p *party) awaitFor(limit time.Duration, ready func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_ = p.await(ctx, &p.changed, ready)
}

// settled reports whether the others have every result that this party has, and its messages.
func (p *party) settled() bool {
	for _, g := range p.groups {
		if !g.settled() {
			return false
		}
	}
	return len(p.unacknowledged()) == 0
}

func (p *party) worldSettled() bool {
	world := p.groups[0]
	return (world == nil || world.settled()) && len(p.unacknowledged()) == 0
}

func (p *party) unacknowledged() (ranks []int) {
	for rank, peer := range p.peers {
		if peer.sent.len() > 0 && !p.left[rank] {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return ranks
}

// awaitReceipt waits for the hub to answer the farewell, and hangs up.
func (p *party) awaitReceipt(limit time.Duration) (answered bool) {
	defer p.hangUp()
	select {
	case <-p.gone:
		return !p.hubLost.Load()
	case <-time.After(limit):
		return false
	}
}

func (p *party) hangUp() {
	p.endLife()
	<-p.gone
}
