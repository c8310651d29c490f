package tcp

import (
	"context"
	"errors"
	"net"

	"github.com/fedcomm/fedcomm/internal/algorithms"
	"github.com/fedcomm/fedcomm/internal/monitor"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/link"
)

// link returns the data link to a rank of the group, and opens it on first use.
// The lower rank dials. It alone chooses between shared memory and TCP, so the
// two cannot disagree.
func (g *group) link(member int) (*link.Link, error) {
	if member == algorithms.None {
		return nil, nil
	}
	if l := g.links[member]; l != nil {
		return l, nil
	}
	b, ctx := g.backend, g.monitor.Context()
	p := b.peers[g.ranks[member]]
	g.monitor.Inform(p.rank)
	g.monitor.Await(p.rank)
	defer g.monitor.Await(monitor.Nobody)
	b.mu.Lock()
	b.tell(p, note{Group: g.id, News: &monitor.Message{}})
	b.mu.Unlock()

	if b.rank < p.rank {
		l, err := g.dial(ctx, p)
		if err != nil {
			return nil, g.explain(p, unreachable(b.rank, p.rank, p.card.Address, err))
		}
		b.mu.Lock()
		g.opened[p.rank] = l
		b.mu.Unlock()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.await(ctx, p, func() bool { return g.opened[p.rank] != nil || p.gone() })
	if g.links[member] = g.opened[p.rank]; g.links[member] != nil {
		return g.links[member], nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, hasLeft(p.rank)
}

func (g *group) dial(ctx context.Context, p *peer) (*link.Link, error) {
	b, h := g.backend, hello{Purpose: toCarry, To: p.rank, Group: g.id}
	if b.sharedMemory && p.card.Socket != "" && p.card.Host == b.host {
		l, err := g.share(ctx, p.card.Socket, h)
		if err == nil {
			b.log.Debug("opened a link", "peer", p.rank, "through", "shared memory")
			return l, nil
		}
		b.log.Debug("cannot share memory with a rank of the same host name", "peer", p.rank, "error", err)
	}
	conn, err := b.dial(ctx, "tcp", p.card.Address.String(), h)
	if err != nil {
		return nil, err
	}
	b.log.Debug("opened a link", "peer", p.rank, "through", "TCP")
	return link.Socket(conn)
}

func (g *group) share(ctx context.Context, socket string, h hello) (*link.Link, error) {
	conn, err := g.backend.dial(ctx, "unix", socket, h)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return link.Take(conn.(*net.UnixConn))
}

// accept keeps a data link for Run to find. The caller holds mu.
func (g *group) accept(conn net.Conn, p *peer, agree func() error) error {
	if g.closed {
		return errEnded
	}
	if g.opened[p.rank] != nil {
		return errors.New("that link is already open")
	}
	open := func() (*link.Link, error) { return link.Socket(conn) }
	if local, ok := conn.(*net.UnixConn); ok {
		memory, err := link.NewMemory()
		if err != nil {
			return err
		}
		defer memory.Close()
		open = func() (*link.Link, error) { return link.Offer(local, memory) }
	}
	if err := agree(); err != nil {
		return err
	}
	l, err := open()
	if err == nil {
		g.opened[p.rank] = l
		p.signal()
	}
	return err
}
