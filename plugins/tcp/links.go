package tcp

import (
	"context"
	"errors"
	"net"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/collective/liveness"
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
	ctx, self, peer := g.monitor.Context(), g.mesh.dialer.rank, g.ranks[member]
	g.monitor.Inform(peer)
	g.monitor.Await(peer)
	defer g.monitor.Await(liveness.Nobody)
	g.tell(peer, liveness.Message{})

	if self < peer {
		l, err := g.dial(ctx, peer)
		if err != nil {
			return nil, g.explain(peer, unreachable(self, peer, g.placement.addresses[peer].Address, err))
		}
		g.mu.Lock()
		g.opened[peer] = l
		g.mu.Unlock()
	}
	err := g.mesh.awaitFrom(ctx, peer, &g.mu, func() bool {
		g.links[member] = g.opened[peer]
		return g.links[member] != nil
	})
	return g.links[member], err
}

func (g *group) dial(ctx context.Context, peer int) (*link.Link, error) {
	d, log, to := g.mesh.dialer, g.mesh.log, g.placement.addresses[peer]
	h := hello{Purpose: toCarry, To: peer, Group: g.id}
	if d.sharedMemory && to.Socket != "" && to.Host == d.host {
		l, err := g.share(ctx, to.Socket, h)
		if err == nil {
			log.Debug("opened a link", "peer", peer, "through", "shared memory")
			return l, nil
		}
		log.Debug("cannot share memory with a rank of the same host name", "peer", peer, "error", err)
	}
	conn, err := d.dial(ctx, "tcp", to.Address.String(), h)
	if err != nil {
		return nil, err
	}
	l, err := link.Socket(conn)
	if err == nil {
		log.Debug("opened a link", "peer", peer, "through", "TCP", "encrypted", l.Encrypted())
	}
	return l, err
}

func (g *group) share(ctx context.Context, socket string, h hello) (*link.Link, error) {
	conn, err := g.mesh.dialer.dial(ctx, "unix", socket, h)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.New("it asked to encrypt a local socket")
	}
	return link.Take(local)
}

// accept keeps a data link for Run to find.
func (g *group) accept(conn net.Conn, peer int, agree func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errEnded
	}
	if g.opened[peer] != nil {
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
		g.opened[peer] = l
		g.mu.Notify()
	}
	return err
}
