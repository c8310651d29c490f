package tcp

import (
	"context"
	"errors"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/algorithms"
	"github.com/fedcomm/fedcomm/internal/monitor"
	"github.com/fedcomm/fedcomm/internal/spin"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/link"
)

// group comes into being when this rank opens it or first hears of it. After
// Close only its monitor remains, to tell late members why it ended.
type group struct {
	backend *backend
	id      uint64
	monitor *monitor.Monitor

	// The backend's mu guards these.
	opened map[int]*link.Link // by world rank
	closed bool

	// These belong to Run.
	ranks    []int
	links    []*link.Link // by rank in the group
	schedule *algorithms.Schedule
	mover    *link.Mover
	home     spin.Home
}

// group finds or makes a group. The caller holds mu.
func (b *backend) group(id uint64) *group {
	if g := b.groups[id]; g != nil {
		return g
	}
	send := func(peer int, message monitor.Message) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if peer >= 0 && peer < b.size {
			b.tell(b.peers[peer], note{Group: id, News: &message})
		}
	}
	b.groups[id] = &group{backend: b, id: id, opened: map[int]*link.Link{}, monitor: monitor.New(b.ctx, b.rank, send, func(c monitor.Cause) error {
		return communicator.Errorf(communicator.Code(c.Code), c.Rank, "%s", c.Message)
	})}
	return b.groups[id]
}

func (b *backend) OpenGroup(_ context.Context, members communicator.Membership) (communicator.Group, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.group(members.ID)
	g.ranks, g.links = members.Ranks, make([]*link.Link, len(members.Ranks))
	hosts, numbers := make([]int, len(g.ranks)), map[string]int{}
	for i, rank := range g.ranks {
		host := b.peers[rank].card.Host
		if _, seen := numbers[host]; !seen {
			numbers[host] = len(numbers)
		}
		hosts[i] = numbers[host]
	}
	g.schedule, g.home = algorithms.New(g, members.Rank, hosts), spin.HomeAt(b.core)
	var err error
	g.mover, err = link.NewMover(g.monitor.Context(), b.crowded, func(peer int) {
		if peer == algorithms.None {
			g.monitor.Await(monitor.Nobody)
		} else {
			g.monitor.Await(g.ranks[peer])
		}
	})
	if err != nil {
		return nil, err
	}
	return g, nil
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
	if err = g.mover.Exchange(step, to, from); err == nil {
		return nil
	}
	b := g.backend
	if other, ok := errors.AsType[*algorithms.Disagreement](err); ok {
		// Both ends may report it, so they blame the same one: the higher rank.
		peer := g.ranks[other.Peer]
		if peer < b.rank {
			return names.Mismatch(peer, other.Header, b.rank, *step.Header)
		}
		return names.Mismatch(b.rank, *step.Header, peer, other.Header)
	}
	if broken, ok := errors.AsType[*link.Broken](err); ok {
		peer := g.ranks[broken.Peer]
		return g.explain(b.peers[peer], communicator.Errorf(communicator.ErrPeerLost, peer,
			"rank %d lost its link to rank %d (%v); check the network between them, and start the job again", b.rank, peer, broken.Err))
	}
	return err
}

// explain finds out why a data link failed. Mostly its peer has reacted to some
// other failure, and the first cause is on its way.
func (g *group) explain(p *peer, otherwise *communicator.Error) error {
	b, ctx := g.backend, g.monitor.Context()
	g.monitor.Await(p.rank)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.suspect(ctx, p, p.gone, otherwise)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return hasLeft(p.rank)
}

// Core lets the trainer wait on the core that does its work.
func (g *group) Core() int32 { return g.backend.core }

func (g *group) Missing(ctx context.Context) ([]int, error) { return g.monitor.Missing(ctx), nil }

func (g *group) Fail(cause *communicator.Error) {
	g.monitor.Fail(monitor.Cause{Code: uint8(cause.Code), Rank: cause.Rank, Message: cause.Message})
}

func (g *group) Close() error {
	b := g.backend
	g.monitor.Leave(uint8(communicator.ErrPeerLeft), names.Describe(b.rank))
	g.release()
	return nil
}

func (g *group) release() {
	g.backend.mu.Lock()
	defer g.backend.mu.Unlock()
	for _, l := range g.opened {
		l.Close()
	}
	if g.mover != nil {
		g.mover.Close()
	}
	g.closed, g.opened, g.ranks, g.links, g.schedule, g.mover = true, nil, nil, nil, nil, nil
}
