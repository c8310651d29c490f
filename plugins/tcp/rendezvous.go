package tcp

import (
	"context"
	"net"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/liveness"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// rendezvous brings the ranks together. Each dials rank 0 and gives its address.
// Rank 0 tries each address, and once all work sends everyone the whole list, which
// completes the rendezvous. A failure before that reaches all who have come.
// Rank 0's side is in enrol.go.
type rendezvous struct {
	dialer   *dialer
	acceptor *acceptor
	mesh     *mesh
	log      hclog.Logger

	complete  chan struct{}
	placement placement // set before complete closes

	mu      wait.Cond
	missing []int  // the ranks that rank 0 last waited for
	seenAt  string // an address at which this rank reaches rank 0's host
	roll    roll   // on rank 0
}

// placement is where the ranks run.
type placement struct {
	addresses []peerAddress
	hosts     int
	core      int32 // this rank's share of a host with few cores, or -1
	crowded   bool  // this host has more ranks than cores
}

// progress is what rank 0 tells the others.
type progress struct {
	Missing   []int         `json:",omitempty"`
	Addresses []peerAddress `json:",omitempty"` // all have joined
}

func newRendezvous(m *mesh, a *acceptor) *rendezvous {
	r := &rendezvous{dialer: m.dialer, acceptor: a, mesh: m, log: m.log, complete: make(chan struct{})}
	r.placement = placement{addresses: make([]peerAddress, m.dialer.size), core: -1}
	if m.dialer.rank == 0 {
		r.roll.entries = make([]entry, m.dialer.size)
	}
	m.handlers[frameProgress] = jsonHandler(r.heed)
	return r
}

func (r *rendezvous) over() bool {
	select {
	case <-r.complete:
		return true
	default:
		return false
	}
}

// join returns once all ranks have met.
func (r *rendezvous) join(ctx context.Context) (err error) {
	d := r.dialer
	if d.size == 1 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, d.joinTimeout)
	defer cancel()
	started := time.Now()
	if d.rank == 0 {
		err = r.listenAsRankZero()
	} else {
		err = r.callRankZero(limited)
	}
	if err == nil {
		err = r.awaitOthers(limited, started)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
		r.mesh.fail(communicator.Errorf(communicator.ErrAborted, d.rank, "rank %d gave up joining: %v", d.rank, err))
	default:
		r.mesh.fail(communicator.AsError(err))
		r.awaitLatecomers(limited)
	}
	return err
}

func (r *rendezvous) warnEvery() time.Duration { return liveness.WarnEvery(r.dialer.joinTimeout) }

// callRankZero tries until rank 0 answers, since ranks start in any order.
func (r *rendezvous) callRankZero(ctx context.Context) error {
	d := r.dialer
	var mine *hello
	var last error
	warned := time.Now()
	backOff := wait.Backoff(10*time.Millisecond, time.Second)
	for {
		raw, err := connect(ctx, "tcp", d.address.String())
		if err == nil {
			if mine == nil {
				mine = r.introduce(raw)
			}
			err = r.enter(ctx, raw, *mine)
		}
		if err == nil {
			return nil
		}
		if final := d.permanentError(err); final != nil {
			return final
		}
		if last == nil || !wait.Ended(ctx) {
			last = err
		}
		if time.Since(warned) > r.warnEvery() {
			r.log.Warn("still waiting for rank 0 to listen", "address", d.address.String(), "error", last)
			warned = time.Now()
		}
		if !backOff(ctx) {
			return communicator.Errorf(communicator.ErrTimeout, 0,
				"rank 0 did not answer at %v within %v (%v); check that it runs and that COMMUNICATOR_ADDRESS reaches it, or raise COMMUNICATOR_JOIN_TIMEOUT",
				d.address, d.joinTimeout, last)
		}
	}
}

// introduce opens this rank's port, now that conn shows the route to rank 0.
func (r *rendezvous) introduce(conn net.Conn) *hello {
	source := hostOf(conn.LocalAddr())
	mine, err := r.acceptor.open(source)
	if err != nil {
		return &hello{Purpose: toJoin, Failure: communicator.AsError(err)}
	}
	if r.dialer.offLoopback() != "" {
		r.log.Info("reached rank 0", "from", source, "advertising", mine.Address.String())
	}
	return &hello{Purpose: toJoin, Address: mine}
}

// enter greets rank 0, and keeps the connection as the control link.
func (r *rendezvous) enter(ctx context.Context, raw net.Conn, mine hello) error {
	conn, generation, err := r.dialer.greet(ctx, raw, mine)
	if err != nil {
		return err
	}
	r.dialer.generation = generation
	r.seenAt = hostOf(conn.RemoteAddr())
	err = r.mesh.adopt(0, conn, func() error { return nil })
	r.acceptor.serve()
	return err
}

// awaitOthers waits for the rendezvous to complete, and says for whom.
func (r *rendezvous) awaitOthers(ctx context.Context, started time.Time) error {
	d := r.dialer
	tick := time.NewTicker(min(r.warnEvery()/2+1, 500*time.Millisecond))
	defer tick.Stop()
	for warned := started; ; {
		select {
		case <-r.complete:
			return nil
		case <-r.mesh.job.Done():
			return context.Cause(r.mesh.job)
		case <-ctx.Done():
			missing := r.awaited()
			return communicator.Errorf(communicator.ErrTimeout, missing[0],
				"%s did not join at %v within %v; see why in its log, or raise COMMUNICATOR_JOIN_TIMEOUT if it is only late",
				names.DescribeAll(missing), d.address, d.joinTimeout)
		case <-tick.C:
			missing := r.awaited()
			if time.Since(warned) >= r.warnEvery() {
				waited := time.Since(started).Round(100 * time.Millisecond)
				r.log.Warn("still waiting for "+names.DescribeAll(missing)+" to join", "waited", waited.String(), "limit", d.joinTimeout.String())
				warned = time.Now()
			}
		}
	}
}

// awaited returns the ranks that hold up the rendezvous, at least one.
func (r *rendezvous) awaited() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dialer.rank == 0 {
		r.announceMissing()
	}
	if len(r.missing) == 0 {
		return []int{0}
	}
	return r.missing
}

func (r *rendezvous) heed(from int, _ uint64, p progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case from != 0:
	case p.Missing != nil:
		r.missing = p.Missing
	case len(p.Addresses) == r.dialer.size && !r.over():
		r.finish(p.Addresses)
	}
}

// finish completes the rendezvous with every rank's address. The caller holds the lock.
func (r *rendezvous) finish(addresses []peerAddress) {
	d, place := r.dialer, &r.placement
	localRank, ranksOn := 0, map[string]int{}
	for rank, a := range addresses {
		if rank == d.rank {
			localRank = ranksOn[d.host]
		}
		ranksOn[a.Host]++
		if a.Address == (endpoint{}) {
			a.Address = d.address
		}
		place.addresses[rank] = r.locate(a)
	}
	place.hosts = len(ranksOn)
	place.core = spin.Choose(localRank, ranksOn[d.host])
	place.crowded = ranksOn[d.host] > runtime.NumCPU()
	r.mesh.setAddresses(place.addresses)
	close(r.complete)
}

// locate fills in the host of a rank that shares rank 0's. The caller holds the lock.
func (r *rendezvous) locate(a peerAddress) peerAddress {
	if a.Address.Host == "" {
		a.Address.Host = r.seenAt
	}
	return a
}
