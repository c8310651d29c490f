package federated

import (
	"context"
	"errors"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = time.Second
	warnEvery    = 30 * time.Second
)

// dial greets the hub, again and again with growing pauses, until ctx ends or an
// error is final. It returns the last error that says something of the way there.
func (p *party) dial(ctx context.Context, final func(error) bool, warn func(error)) (*hubwire.Greeting, error) {
	var reason error
	backOff := wait.Backoff(firstPause, longestPause)
	for {
		p.mu.Lock()
		join := p.join
		p.mu.Unlock()
		greeting, err := hubwire.Greet(ctx, p.address, p.id, join)
		if err == nil || final(err) {
			return greeting, err
		}
		if reason == nil || !wait.Ended(ctx) {
			reason = err
		}
		if !backOff(ctx) {
			return nil, reason
		}
		warn(reason)
	}
}

// warner logs why there is no link: first after a delay, and then now and then.
func (p *party) warner(delay, limit time.Duration, message func(error) string) func(error) {
	due := time.Now().Add(delay)
	return func(reason error) {
		if !time.Now().Before(due) {
			due = time.Now().Add(warnEvery)
			p.log.Warn(message(reason), "reason", reason, "limit", limit.String())
		}
	}
}

// advice says what to look at when the hub cannot be reached.
func advice(reason error) string {
	if errors.Is(reason, hubwire.ErrCut) {
		return "something takes the connection but does not answer, so see the hub's log, and check any load balancer in front of it"
	}
	return "check that the hub is running, that the address is right, and that a firewall or HTTPS_PROXY lets the connection out (`fedcomm doctor` tells which)"
}

// firstDial waits for a hub that is away until ctx ends, which is after limit. A
// wrong key or roster is no matter of waiting, and fails at once.
func (p *party) firstDial(ctx context.Context, limit time.Duration) (*hubwire.Greeting, error) {
	misconfigured := func(err error) bool { return !errors.Is(err, hubwire.ErrUnreachable) }
	greeting, err := p.dial(ctx, misconfigured, p.warner(0, limit, func(reason error) string {
		return "waiting for the hub; if this lasts, " + advice(reason)
	}))
	if err == nil || misconfigured(err) {
		return greeting, err
	}
	return nil, communicator.Errorf(communicator.ErrTimeout, communicator.NoRank, "timed out after %v: %v; %s", limit, err, advice(err))
}

// redial restores a link that was cut. Once the job has started, the hub and the
// others wait for only the grace period. Before that, the join timeout is the limit.
func (p *party) redial(joinLimit time.Duration) (*hubwire.Greeting, error) {
	p.mu.Lock()
	limit := p.grace
	if p.join.Session == nil {
		limit = joinLimit
	}
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(p.life, limit)
	defer cancel()
	refused := func(err error) bool { return errors.As(err, new(*communicator.Error)) }
	greeting, err := p.dial(ctx, refused, p.warner(warnEvery, limit, func(error) string { return "still no link to the hub" }))
	if err == nil || refused(err) {
		return greeting, err
	}
	p.hubLost.Store(true)
	return nil, communicator.Errorf(communicator.ErrPeerLost, communicator.NoRank,
		"the hub was lost: no link for %v: %v; check the hub and the network, then start the job again at every party", limit, err)
}
