// Package hub is the server that a federation's parties dial. It matches their
// calls, combines their pieces, passes on their messages and connects submitters to
// agents. It keeps nothing on disk and holds no secret of the parties, so it can
// be restarted at any moment.
package hub

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/internal/dashboard"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/internal/router"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/match"
)

// Hub serves the jobs of one or more rosters.
type Hub struct {
	options Options
	key     ed25519.PrivateKey
	log     hclog.Logger
	table   *match.Table
	router  *router.Router
	server  *hubwire.Server

	mu        sync.RWMutex
	directory *directory
}

// New reads the hub's key and rosters.
func New(options Options) (*Hub, error) {
	limits, err := options.Limits.complete()
	if err != nil {
		return nil, err
	}
	h := &Hub{options: options, log: cmp.Or(options.Logger, hclog.NewNullLogger()), directory: &directory{}}
	h.key, err = roster.LoadKey(options.Key)
	if err != nil {
		return nil, roster.WithPathAdvice(err, "--key")
	}
	h.table = match.New(match.Limits{Jobs: limits.Jobs, Groups: limits.Groups, JobMemory: limits.JobMemory, Memory: limits.Memory, Grace: limits.Grace}, h.log)
	h.router = router.New(h.log)
	if err := h.Reload(); err != nil {
		return nil, err
	}
	// Strangers must not be able to fill the log.
	refusals := rate.NewLimiter(1, 20)
	h.server, err = hubwire.NewServer(hubwire.ServerConfig{
		Key: h.key, Known: h.knows, Serve: h.serveLink,
		Unauthenticated: limits.Unauthenticated, LinksPerKey: 4*limits.Jobs + 16,
		Refused: func(address string, reason error) {
			if refusals.Allow() {
				h.log.Warn("refused a connection", "from", address, "reason", reason)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	grpc_health_v1.RegisterHealthServer(h.server, health.NewServer())
	return h, nil
}

// Serve answers parties on listener until ctx ends, and then closes the listener
// and every link. Parties keep dialling for the grace period, so their jobs go
// on if a hub is back by then. A Hub serves once.
func (h *Hub) Serve(ctx context.Context, listener net.Listener) error {
	served := make(chan error, 1)
	go func() { served <- h.server.Serve(logFailures(listener, h.log)) }()
	defer h.server.Stop()
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			h.table.Tick(now)
		case err := <-served:
			return err
		case <-ctx.Done():
			h.server.Stop()
			<-served //nolint:errcheck // it can only say that it was stopped
			return nil
		}
	}
}

// ServeStatus serves the status page, the metrics and the health probes at address,
// with no login, until the result is closed.
func (h *Hub) ServeStatus(address string) (io.Closer, error) {
	server, err := dashboard.Start(address, h.Status, h.log)
	if err != nil {
		return nil, err
	}
	return server, nil
}

// Status returns the state of the hub's jobs and parties.
func (h *Hub) Status() status.Snapshot {
	s := h.table.Snapshot(time.Now())
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, f := range h.directory.federations {
		s.Rosters = append(s.Rosters, status.Roster{Fingerprint: f.Fingerprint, Names: slices.Clone(f.Names), Agents: h.router.Agents(f.Fingerprint)})
	}
	return s
}

func (h *Hub) serveLink(link *hubwire.Link, key ed25519.PublicKey) {
	silent := time.AfterFunc(hubwire.PingTimeout, link.Close)
	first, err := link.Receive()
	silent.Stop()
	if err != nil {
		return
	}
	seat, refusal := h.admit(link, key, first)
	if refusal != nil {
		if refusal.Code != communicator.ErrClosed {
			h.log.Warn("refused a party", "from", link.RemoteAddress(), "reason", refusal.Message)
		}
		link.Post(hubwire.Failure(refusal))
	}
	if seat == nil {
		answerProbes(link)
		return
	}
	for {
		f, err := link.Receive()
		if err != nil {
			seat.Drop(time.Now())
			return
		}
		seat.Receive(time.Now(), f)
	}
}

// answerProbes serves a link that is in no job, until the party closes it.
func answerProbes(link *hubwire.Link) {
	defer time.AfterFunc(hubwire.PingTimeout, link.Close).Stop()
	for range hubwire.Probes + 1 {
		if _, err := link.Receive(); err != nil {
			return
		}
		link.Post(hubwire.Frame{Kind: hubwire.KindWaiting})
	}
}

// A receiver takes a link's frames: a seat in a job, or a port of the router.
type receiver interface {
	Receive(now time.Time, f hubwire.Frame)
	Drop(now time.Time)
}

// admit acts on a link's first frame. A probe, a report and a refused party get no receiver.
func (h *Hub) admit(link *hubwire.Link, key ed25519.PublicKey, first hubwire.Frame) (receiver, *communicator.Error) {
	join, refusal := hubwire.ReadJoin(first)
	if refusal != nil {
		return nil, refusal
	}
	// The lock keeps a job from starting on a roster that is being withdrawn.
	h.mu.RLock()
	defer h.mu.RUnlock()
	var others []string
	for _, p := range h.directory.places[string(key)] {
		switch {
		case p.Fingerprint != join.Roster:
			others = append(others, p.Fingerprint)
			continue
		case join.Purpose == hubwire.ToWork:
			seat, refusal := h.table.Join(time.Now(), p.Federation, p.rank, join, link)
			if refusal != nil {
				return nil, refusal
			}
			return seat, nil
		case join.Purpose == hubwire.ToListen || join.Purpose == hubwire.ToSubmit:
			party := router.Party{Roster: p.Fingerprint, Place: p.rank, Name: p.Names[p.rank]}
			return h.router.Attach(time.Now(), party, join.Purpose, link), nil
		case join.Purpose == hubwire.ToReport:
			h.table.Report(p.Federation, p.rank, join)
		}
		link.Post(hubwire.Frame{Kind: hubwire.KindWelcome, Body: hubwire.JSON(hubwire.Welcome{})})
		return nil, nil
	}
	return nil, communicator.Errorf(communicator.ErrMismatch, communicator.NoRank,
		"this party has a different roster from the hub: its fingerprint is %.64s, but the hub knows this key from %s; give every party and the hub the same roster file",
		join.Roster, cmp.Or(strings.Join(others, " and "), "no roster any more"))
}
