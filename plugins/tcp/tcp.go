// Package tcp is the backend for a cluster. Ranks meet at rank 0, and then talk
// to each other directly: through shared memory on one host, and TCP between
// hosts. Every connection proves the job's token, and those that leave the machine
// are encrypted.
//
// Two kinds of link join a pair of ranks, each opened when first needed. A
// control link carries messages and news of faults, and is always being read. A
// data link belongs to one group, and carries nothing but its collectives' bytes.
package tcp

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
)

// New joins the job at COMMUNICATOR_ADDRESS, and returns once all ranks have.
// Programs reach it through package factory, with COMMUNICATOR=tcp.
func New(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	options, err := parseOptions(config)
	if err != nil {
		return nil, err
	}
	b := newBackend(options, cmp.Or(config.Logger, hclog.NewNullLogger()))
	if err := b.rendezvous.join(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// backend joins the parts, each of which has a lock of its own.
type backend struct {
	dialer     *dialer
	tasks      *tasks
	acceptor   *acceptor
	mesh       *mesh
	rendezvous *rendezvous

	// These give it the rest of its methods.
	*groups
	*messages
	*store
}

var (
	_ communicator.Collectives = (*backend)(nil)
	_ keyvalue.Store           = (*backend)(nil)
)

func newBackend(options options, log hclog.Logger) *backend {
	b := &backend{dialer: &dialer{options: options}, tasks: newTasks()}
	b.acceptor = &acceptor{dialer: b.dialer, tasks: b.tasks, log: log, route: b.route}
	b.mesh = newMesh(b.dialer, b.tasks, log)
	b.rendezvous = newRendezvous(b.mesh, b.acceptor)
	b.groups = newGroups(b.mesh, &b.rendezvous.placement)
	b.messages = newMessages(b.mesh)
	b.store = newStore(b.mesh)
	return b
}

func (b *backend) Info() communicator.Info {
	o := b.dialer.options
	// A chunk should stay in the cache, yet give each rank a share that is worth a
	// step. A step between hosts takes longer, and so needs more.
	chunkSize := min(max(512<<10, o.size*64<<10, b.rendezvous.placement.hosts*256<<10), 16<<20)
	return communicator.Info{Name: "tcp", Rank: o.rank, Size: o.size, Host: o.host, ChunkSize: chunkSize, Encrypts: !o.security.Off}
}

// names describes ranks for people. Unlike Info, it is safe during the rendezvous.
var names communicator.Info

func (b *backend) Abort(cause *communicator.Error) {
	b.mesh.fail(cause)
	b.mesh.flush()
}

func (b *backend) Close() error {
	b.mesh.close()
	b.acceptor.close()
	b.tasks.stop()
	b.release()
	return nil
}

// route hands a connection that has proved the token to its purpose.
func (b *backend) route(conn net.Conn, h hello, agree func() error) error {
	d := b.dialer
	switch {
	case b.mesh.closing():
		return errEnded
	case h.Job != d.job:
		return communicator.Invalidf("the job %.80q listens there, and not %.80q; set COMMUNICATOR_JOB alike on every rank, and give each job its own COMMUNICATOR_ADDRESS", d.job, h.Job)
	case h.Purpose == toJoin && d.rank == 0:
		return b.rendezvous.enrol(conn, h, agree)
	case h.To != d.rank:
		return communicator.Invalidf("rank %d listens there, and not rank %d", d.rank, h.To)
	case h.Purpose == toCheck && h.Size != d.size:
		return communicator.Invalidf("rank 0 has a world of %d ranks, and not %d; set COMMUNICATOR_WORLD_SIZE alike on every rank", d.size, h.Size)
	case h.Purpose == toCheck:
	case h.Generation != d.generation || h.From < 0 || h.From >= d.size || h.From == d.rank:
		return communicator.Invalidf("another run of the job listens there")
	case h.Purpose == toCarry:
		return b.groups.find(h.Group).accept(conn, h.From, agree)
	case h.Purpose == toControl:
		return b.mesh.adopt(h.From, conn, agree)
	}
	// A check or a probe wants only the answer.
	return errors.Join(agree(), conn.Close())
}
