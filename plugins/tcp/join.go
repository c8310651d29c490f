package tcp

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"net"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/monitor"
	"github.com/fedcomm/fedcomm/internal/spin"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/handshake"
)

// meeting is the state of the rendezvous.
type meeting struct {
	complete chan struct{} // closed once every peer has its card
	missing  []int         // the ranks that rank 0 last waited for
	seenAt   string        // an address at which this rank reaches rank 0's host
	arrivals int           // on rank 0: ranks that have come, or been told of a failure
	verified int           // on rank 0: ranks whose addresses work
}

func (m *meeting) over() bool {
	select {
	case <-m.complete:
		return true
	default:
		return false
	}
}

// join returns once all ranks have met. A failure on the way reaches them all.
func join(ctx context.Context, o options, log hclog.Logger) (*backend, error) {
	b := newBackend(o, log)
	if b.size == 1 {
		return b, nil
	}
	limited, cancel := context.WithTimeout(ctx, b.joinTimeout)
	defer cancel()
	started := time.Now()
	enter := b.callRankZero
	if b.rank == 0 {
		enter = b.convene
	}
	err := enter(limited)
	if err == nil {
		err = b.awaitOthers(limited, started)
	}
	if err == nil {
		return b, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
		b.fail(communicator.Errorf(communicator.ErrAborted, b.rank, "rank %d gave up joining: %v", b.rank, err))
	} else {
		b.fail(communicator.AsError(err))
		b.tellLatecomers(limited)
	}
	return nil, errors.Join(err, b.Close())
}

func (b *backend) warnEvery() time.Duration { return monitor.WarnEvery(b.joinTimeout) }

// callRankZero tries until rank 0 answers, since ranks start in any order.
func (b *backend) callRankZero(ctx context.Context) error {
	var mine *hello
	var last error
	warned := time.Now()
	for delay := 10 * time.Millisecond; ; delay = min(delay*3/2, time.Second) {
		conn, err := connect(ctx, "tcp", b.address.String())
		if err == nil {
			if mine == nil {
				mine = b.introduce(conn)
			}
			if b.generation, err = b.greet(ctx, conn, *mine); err == nil {
				b.mu.Lock()
				defer b.mu.Unlock()
				b.meeting.seenAt = hostOf(conn.RemoteAddr())
				b.attach(b.peers[0], conn)
				b.serve()
				return nil
			}
		}
		if final := b.hopeless(err); final != nil {
			return final
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if time.Since(warned) > b.warnEvery() {
			b.log.Warn("still waiting for rank 0 to listen", "address", b.address.String(), "error", last)
			warned = time.Now()
		}
		// The jitter keeps a large job from calling all at once.
		if !pause(ctx, delay/2+mathrand.N(delay)) {
			return communicator.Errorf(communicator.ErrTimeout, 0,
				"rank 0 did not answer at %v within %v (%v); check that it runs and that COMMUNICATOR_ADDRESS reaches it, or raise COMMUNICATOR_JOIN_TIMEOUT",
				b.address, b.joinTimeout, last)
		}
	}
}

// hopeless returns the error for a failure that another try would repeat.
func (b *backend) hopeless(err error) error {
	switch {
	case errors.Is(err, handshake.ErrToken):
		return invalid("cannot join at %v: %v; set COMMUNICATOR_TOKEN to the same secret on every rank", b.address, err)
	case errors.Is(err, handshake.ErrVersion):
		return invalid("cannot join at %v: %v; run one version of fedcomm on every rank", b.address, err)
	case errors.Is(err, handshake.ErrStranger):
		return invalid("cannot join at %v: %v; set COMMUNICATOR_ADDRESS to a free port on rank 0's host", b.address, err)
	case errors.As(err, new(*communicator.Error)):
		return err
	}
	return nil
}

// hostOf returns the IP address of one end of a connection, or "" for a Unix socket.
func hostOf(address net.Addr) string {
	host, _, _ := net.SplitHostPort(address.String())
	return host
}

// introduce opens this rank's port, now that conn shows the route to rank 0.
func (b *backend) introduce(conn net.Conn) *hello {
	mine, err := b.open(hostOf(conn.LocalAddr()))
	if err != nil {
		return &hello{Purpose: toJoin, Failure: communicator.AsError(err)}
	}
	if b.offLoopback() != "" {
		b.log.Info("reached rank 0", "from", hostOf(conn.LocalAddr()), "advertising", mine.Address.String())
	}
	return &hello{Purpose: toJoin, Card: mine}
}

// convene opens rank 0's port.
func (b *backend) convene(context.Context) error {
	mine, err := b.open(b.address.Host)
	if err != nil {
		return err
	}
	if b.advertise == (endpoint{}) {
		mine.Address = endpoint{} // each rank goes on using the address that got it here
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.generation, b.peers[0].card = rand.Text(), mine
	b.serve()
	return nil
}

// awaitOthers waits for the meeting to complete, and says for whom.
func (b *backend) awaitOthers(ctx context.Context, started time.Time) error {
	tick := time.NewTicker(min(b.warnEvery()/2+1, 500*time.Millisecond))
	defer tick.Stop()
	for warned := started; ; {
		select {
		case <-b.meeting.complete:
			return nil
		case <-b.ctx.Done():
			return context.Cause(b.ctx)
		case <-ctx.Done():
			missing := b.missing()
			return communicator.Errorf(communicator.ErrTimeout, missing[0],
				"%s did not join at %v within %v; see why in its log, or raise COMMUNICATOR_JOIN_TIMEOUT if it is only late",
				names.DescribeAll(missing), b.address, b.joinTimeout)
		case <-tick.C:
			if missing := b.missing(); time.Since(warned) >= b.warnEvery() {
				b.log.Warn("still waiting for "+names.DescribeAll(missing)+" to join", "waited", time.Since(started).Round(100*time.Millisecond).String(), "limit", b.joinTimeout.String())
				warned = time.Now()
			}
		}
	}
}

// begin ends the meeting with every rank's card. The caller holds mu.
func (b *backend) begin(cards []card) {
	if b.meeting.over() || len(cards) != b.size {
		return
	}
	localRank, ranksOn := 0, map[string]int{}
	for rank, c := range cards {
		if rank == b.rank {
			localRank = ranksOn[b.host]
		}
		ranksOn[c.Host]++
		if c.Address == (endpoint{}) {
			c.Address = b.address
		}
		b.peers[rank].card = b.locate(c)
	}
	b.hosts, b.core, b.crowded = len(ranksOn), spin.Choose(localRank, ranksOn[b.host]), ranksOn[b.host] > runtime.NumCPU()
	close(b.meeting.complete)
}

// locate fills in the host of a rank that shares rank 0's.
func (b *backend) locate(c card) card {
	if c.Address.Host == "" {
		c.Address.Host = b.meeting.seenAt
	}
	return c
}
