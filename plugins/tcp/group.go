package tcp

import (
	"context"
	"errors"
	"sync"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/collective/liveness"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/encrypted"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/link"
)

// groups are all that this rank has opened or heard of.
type groups struct {
	mesh      *mesh
	placement *placement

	mu   sync.Mutex
	byID map[uint64]*group
}

// group comes into being when this rank opens it or first hears of it. After
// Close only its monitor remains, to tell late members why it ended.
type group struct {
	mesh      *mesh
	placement *placement
	id        uint64
	monitor   *liveness.Monitor

	mu     wait.Cond
	opened map[int]*link.Link // by world rank
	closed bool

	// These belong to Run.
	ranks    []int
	links    []*link.Link // by rank in the group
	schedule *algorithms.Schedule
	mover    *link.Mover
	home     spin.Home
}

func newGroups(m *mesh, place *placement) *groups {
	all := &groups{mesh: m, placement: place, byID: map[uint64]*group{}}
	m.handlers[frameGroup] = jsonHandler(func(from int, id uint64, message liveness.Message) {
		g := all.find(id)
		g.monitor.Handle(from, message)
		g.monitor.Inform(from)
	})
	return all
}

// find returns a group, which it makes if need be.
func (all *groups) find(id uint64) *group {
	all.mu.Lock()
	defer all.mu.Unlock()
	if g := all.byID[id]; g != nil {
		return g
	}
	g := &group{mesh: all.mesh, placement: all.placement, id: id, opened: map[int]*link.Link{}}
	g.monitor = liveness.New(all.mesh.job, all.mesh.dialer.rank, g.tell, func(c liveness.Cause) error {
		return communicator.Errorf(communicator.Code(c.Code), c.Rank, "%s", c.Message)
	})
	all.byID[id] = g
	return g
}

func (all *groups) release() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, g := range all.byID {
		g.release()
	}
	clear(all.byID)
}

func (all *groups) OpenGroup(_ context.Context, members communicator.Membership) (communicator.Group, error) {
	g := all.find(members.ID)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ranks, g.links = members.Ranks, make([]*link.Link, len(members.Ranks))
	hosts, numbers := make([]int, len(g.ranks)), map[string]int{}
	for i, rank := range g.ranks {
		host := g.placement.addresses[rank].Host
		if _, seen := numbers[host]; !seen {
			numbers[host] = len(numbers)
		}
		hosts[i] = numbers[host]
	}
	g.schedule, g.home = algorithms.New(g, members.Rank, hosts), spin.HomeAt(g.placement.core)
	var err error
	g.mover, err = link.NewMover(g.monitor.Context(), g.placement.crowded, func(peer int) {
		if peer == algorithms.None {
			g.monitor.Await(liveness.Nobody)
		} else {
			g.monitor.Await(g.ranks[peer])
		}
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (g *group) tell(peer int, message liveness.Message) {
	if peer >= 0 && peer < len(g.mesh.peers) {
		g.mesh.send(peer, encodeJSON(frameGroup, g.id, message))
	}
}

func (g *group) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	if err := g.monitor.Begin(ctx); err != nil {
		return err
	}
	err := g.schedule.Run(algorithms.Call{
		Header: call.Header(), Kind: algorithms.Kind(call.Kind), Root: call.Root,
		Element: call.Type.Size(), Combine: call.Operator.Kernel(call.Type),
	}, chunks)
	g.monitor.Finish(err == nil)
	return err
}

// Exchange makes the group its schedule's transport.
func (g *group) Exchange(step *algorithms.Step) error {
	to, err := g.link(step.To)
	if err != nil {
		return err
	}
	from, err := g.link(step.From)
	if err != nil {
		return err
	}
	g.home.Go()
	err = g.mover.Exchange(step, to, from)
	if err == nil {
		return nil
	}
	self := g.mesh.dialer.rank
	if other, ok := errors.AsType[*algorithms.Disagreement](err); ok {
		// Both ends may report it, so they blame the same one: the higher rank.
		peer := g.ranks[other.Peer]
		if peer < self {
			return names.Mismatch(peer, other.Header, self, *step.Header)
		}
		return names.Mismatch(self, *step.Header, peer, other.Header)
	}
	broken, ok := errors.AsType[*link.Broken](err)
	if !ok {
		return err
	}
	peer := g.ranks[broken.Peer]
	if encrypted.Altered(broken.Err) {
		cause := altered(self, peer, broken.Err)
		g.mesh.fail(cause)
		return cause
	}
	return g.explain(peer, communicator.Errorf(communicator.ErrPeerLost, peer,
		"rank %d lost its link to rank %d (%v); check the network between them, and start the job again", self, peer, broken.Err))
}

// explain finds out why a data link failed. Mostly its peer has reacted to some
// other failure, and the first cause is on its way.
func (g *group) explain(peer int, otherwise *communicator.Error) error {
	ctx, gone := g.monitor.Context(), g.mesh.peers[peer].gone
	g.monitor.Await(peer)
	g.mesh.suspect(ctx, func() bool { return gone.Err() != nil }, otherwise)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return hasLeft(peer)
}

// Core lets the trainer wait on the core that does its work.
func (g *group) Core() int32 { return g.placement.core }

func (g *group) Missing(ctx context.Context) ([]int, error) { return g.monitor.Missing(ctx), nil }

func (g *group) Fail(cause *communicator.Error) {
	g.monitor.Fail(liveness.Cause{Code: uint8(cause.Code), Rank: cause.Rank, Message: cause.Message})
}

func (g *group) Close() error {
	g.monitor.Leave(uint8(communicator.ErrPeerLeft), names.Describe(g.mesh.dialer.rank))
	g.release()
	return nil
}

func (g *group) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.opened {
		l.Close()
	}
	if g.mover != nil {
		g.mover.Close()
	}
	g.closed, g.opened, g.ranks, g.links, g.schedule, g.mover = true, nil, nil, nil, nil, nil
}
