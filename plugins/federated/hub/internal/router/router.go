// Package router connects submitters to agents. It passes their bytes on unread, and could not
// read them: the two ends speak TLS to each other. docs/design/agent-protocol.md describes it.
package router

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/match"
)

const (
	// maxConnections is the most that one party may have open to one agent.
	maxConnections = 16
	// maxBacklog is the most bytes that may wait for one link before connections to it are ended.
	maxBacklog = 8 << 20
)

// Party is a member of a roster.
type Party struct {
	Roster string // the fingerprint
	Place  int
	Name   string
}

type address struct {
	roster string
	place  int
}

// Router holds every agent and submitter of one hub. It is safe for concurrent use.
type Router struct {
	log hclog.Logger

	mu     sync.Mutex
	ports  map[*Port]bool
	agents map[address]*Port
	opened uint64 // connections so far, which numbers them for the agents
}

// Port is the link of one agent or submitter.
type Port struct {
	router  *Router
	party   Party
	agent   bool
	link    match.Link
	since   time.Time
	streams map[uint64]end // the other end of each connection
}

type end struct {
	port   *Port
	stream uint64
}

// New returns a router that nobody has dialled yet.
func New(log hclog.Logger) *Router {
	return &Router{log: log, ports: map[*Port]bool{}, agents: map[address]*Port{}}
}

// Attach welcomes a link that has come to listen or to submit. A party's newest agent replaces
// the one before, since a machine that reboots leaves a link that still looks alive.
func (r *Router) Attach(now time.Time, party Party, purpose hubwire.Purpose, link match.Link) *Port {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := &Port{router: r, party: party, agent: purpose == hubwire.ToListen, link: link, since: now, streams: map[uint64]end{}}
	r.ports[p] = true
	link.Post(hubwire.Frame{Kind: hubwire.KindWelcome, Body: hubwire.JSON(hubwire.Welcome{})})
	if !p.agent {
		return p
	}
	at := address{party.Roster, party.Place}
	if old := r.agents[at]; old != nil {
		old.dismiss("another agent of %s has dialled the hub, from %s; run only one for each party", party.Name, link.RemoteAddress())
	}
	r.agents[at] = p
	r.log.Info("agent is online", "party", party.Name, "from", link.RemoteAddress())
	return p
}

// Retire dismisses the agents and submitters of a roster that the hub no longer serves.
func (r *Router) Retire(roster string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for p := range r.ports {
		if p.party.Roster == roster {
			p.dismiss("the hub's operator withdrew the roster %s; ask for the current one", roster)
		}
	}
}

// Agents lists a roster's agents that are online, in its order.
func (r *Router) Agents(roster string) (agents []status.Agent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	byPlace := func(a, b *Port) int { return cmp.Compare(a.party.Place, b.party.Place) }
	for _, p := range slices.SortedFunc(maps.Values(r.agents), byPlace) {
		if p.party.Roster == roster {
			agents = append(agents, status.Agent{Name: p.party.Name, Address: p.link.RemoteAddress(), Since: p.since})
		}
	}
	return agents
}

// Receive takes a frame from the link, and its reference.
func (p *Port) Receive(_ time.Time, f hubwire.Frame) {
	defer f.Body.Free()
	p.router.mu.Lock()
	defer p.router.mu.Unlock()
	other, open := p.streams[f.Stream]
	switch {
	case !p.router.ports[p]:
	case p.link.Backlog() > 2*maxBacklog: // it does not read its answers
		p.link.Close()
	case f.Kind == hubwire.KindConnect && !p.agent && !open:
		p.connect(f.Stream, f.Peer)
	case f.Kind != hubwire.KindData && f.Kind != hubwire.KindHangUp:
		p.dismiss("the hub cannot use a frame of kind %d here; use one version of fedcomm everywhere", f.Kind)
	case !open: // it crossed a hang-up
	case f.Kind == hubwire.KindHangUp:
		p.hangUp(f.Stream, hubwire.HungUp)
	case other.port.link.Backlog() > maxBacklog:
		p.hangUp(f.Stream, hubwire.Overloaded)
		p.link.Post(hubwire.Overloaded.Frame(f.Stream))
	default:
		other.port.link.Post(hubwire.Frame{Kind: hubwire.KindData, Stream: other.stream, Body: f.Share().Body})
	}
}

func (p *Port) connect(stream uint64, place int) {
	r := p.router
	agent := r.agents[address{p.party.Roster, place}]
	switch {
	case agent == nil:
		p.link.Post(hubwire.NoAgent.Frame(stream))
	case agent.connectionsFrom(p.party) >= maxConnections || agent.link.Backlog() > maxBacklog:
		p.link.Post(hubwire.Overloaded.Frame(stream))
	default:
		r.opened++
		p.streams[stream] = end{agent, r.opened}
		agent.streams[r.opened] = end{p, stream}
		agent.link.Post(hubwire.Frame{Kind: hubwire.KindConnect, Stream: r.opened})
	}
}

func (p *Port) connectionsFrom(party Party) (n int) {
	for _, other := range p.streams {
		if other.port.party == party {
			n++
		}
	}
	return n
}

// hangUp ends a connection, and tells its other end.
func (p *Port) hangUp(stream uint64, why hubwire.HangUp) {
	other := p.streams[stream]
	delete(p.streams, stream)
	delete(other.port.streams, other.stream)
	other.port.link.Post(why.Frame(other.stream))
}

// Drop says that the link has ended.
func (p *Port) Drop(time.Time) {
	p.router.mu.Lock()
	defer p.router.mu.Unlock()
	p.detach()
}

func (p *Port) dismiss(format string, args ...any) {
	p.link.Post(hubwire.Failure(communicator.Errorf(communicator.ErrAborted, communicator.NoRank, format, args...)))
	p.link.Finish()
	p.detach()
}

func (p *Port) detach() {
	r, at := p.router, address{p.party.Roster, p.party.Place}
	delete(r.ports, p)
	for stream := range p.streams {
		p.hangUp(stream, hubwire.HungUp)
	}
	if r.agents[at] == p {
		delete(r.agents, at)
		r.log.Info("agent is offline", "party", p.party.Name)
	}
}
