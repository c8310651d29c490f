package tcp

import (
	"bufio"
	"context"
	"io"
	"net"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// mesh is a rank's control links. It queues frames, dials when a frame needs a
// link, and hands what arrives to the handlers. This file moves the frames, and
// faults.go keeps the membership in step with the links.
//
// It calls no handler under its lock, so any part may call it under its own.
type mesh struct {
	dialer   *dialer
	tasks    *tasks
	log      hclog.Logger
	handlers [frameKinds]handler // set before the first link
	// job ends with the job's first failure, or with close.
	job    context.Context
	endJob context.CancelCauseFunc

	mu      wait.Cond
	members membership
	peers   []*peer
}

// peer is the control link to another rank.
type peer struct {
	rank    int
	address endpoint
	// Two ranks that dial at once get two connections. Each writes to its first.
	conns   []net.Conn
	queue   net.Buffers
	sending bool // a goroutine is dialling or writing
	// gone ends once the rank has left, and all that it sent has been handled.
	gone     context.Context
	markGone context.CancelFunc
}

func (p *peer) linked() bool { return len(p.conns) > 0 || p.sending }

func newMesh(dialer *dialer, tasks *tasks, log hclog.Logger) *mesh {
	m := &mesh{dialer: dialer, tasks: tasks, log: log, members: membership{self: dialer.rank, left: make([]bool, dialer.size)}}
	m.job, m.endJob = context.WithCancelCause(context.Background())
	m.handlers[frameNotice] = jsonHandler(m.heed)
	for rank := range dialer.size {
		p := &peer{rank: rank}
		p.gone, p.markGone = context.WithCancel(context.Background())
		m.peers = append(m.peers, p)
	}
	return m
}

func (m *mesh) setAddresses(addresses []peerAddress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for rank, p := range m.peers {
		p.address = addresses[rank].Address
	}
}

// send queues a frame without waiting, and reports false if either end has left.
func (m *mesh) send(rank int, encoded []byte) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.queue(m.peers[rank], encoded)
}

// sendToLinked queues a frame on every link that is open or opening.
func (m *mesh) sendToLinked(encoded []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queueToLinked(encoded)
}

// queueToLinked, like queue, needs the lock.
func (m *mesh) queueToLinked(encoded []byte) {
	for _, p := range m.peers {
		if p.linked() {
			m.queue(p, encoded)
		}
	}
}

// queue also opens the link if need be, and with no frames does only that.
func (m *mesh) queue(p *peer, frames ...[]byte) bool {
	if m.members.left[p.rank] || m.members.closing {
		return false
	}
	p.queue = append(p.queue, frames...)
	if !p.sending {
		p.sending = m.tasks.start(func() { m.write(p) })
	}
	return true
}

func (m *mesh) write(p *peer) {
	m.connect(p)
	for {
		frames, conns, last := m.takeQueued(p)
		if frames == nil {
			return
		}
		_, _ = new(slices.Clone(frames)).WriteTo(conns[0]) // the reader finds out what a failure means
		for _, written := range frames {
			if frameKind(written[0]).pooled() {
				bufpool.Bytes.Put(&written)
			}
		}
		if last {
			for _, spare := range conns[1:] {
				_, _ = spare.Write(encodeFrame(frameGoodbye, 0, nil))
			}
		}
	}
}

// takeQueued returns the next frames for p, or with none ends the writer's turn.
func (m *mesh) takeQueued(p *peer) (frames net.Buffers, conns []net.Conn, last bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	frames = p.queue
	p.queue = nil
	if len(frames) > 0 && len(p.conns) > 0 && !m.members.left[p.rank] {
		return frames, slices.Clone(p.conns), m.members.closing
	}
	p.sending = false
	m.changed(p)
	return nil, nil, false
}

// connect dials p, unless it has a connection.
func (m *mesh) connect(p *peer) {
	m.mu.Lock()
	address, connected := p.address, len(p.conns) > 0
	m.mu.Unlock()
	if connected {
		return
	}
	conn, err := m.dialer.dial(m.tasks.ctx, "tcp", address.String(), hello{Purpose: toControl, To: p.rank})
	if err != nil {
		explained := func() bool { return len(p.queue) == 0 || m.members.left[p.rank] || len(p.conns) > 0 }
		m.suspect(m.job, explained, unreachable(m.members.self, p.rank, address, err))
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attach(p, conn)
}

// adopt takes a connection as a control link, if agree succeeds. That runs under the
// lock, so no frame can go ahead of what it writes, and close cannot miss the link.
func (m *mesh) adopt(rank int, conn net.Conn, agree func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.members.closing {
		return errEnded
	}
	if err := agree(); err != nil {
		return err
	}
	m.attach(m.peers[rank], conn)
	return nil
}

// attach starts to read a connection, and brings its peer up to date. The caller holds the lock.
func (m *mesh) attach(p *peer, conn net.Conn) {
	stop := context.AfterFunc(m.tasks.ctx, func() { _ = conn.Close() })
	p.conns = append(p.conns, conn)
	m.changed(p)
	m.tasks.start(func() {
		err := m.read(p.rank, conn)
		stop()
		m.detach(p, conn, err)
	})
	news, some := m.members.soFar()
	if some {
		m.queue(p, encodeJSON(frameNotice, 0, news))
	}
}

// read takes frames until the peer's goodbye.
func (m *mesh) read(from int, conn io.Reader) error {
	reader := bufio.NewReader(conn)
	for {
		f, err := readFrame(reader)
		switch {
		case err != nil:
			return err
		case f.kind == frameGoodbye:
			return nil
		case f.kind >= frameKinds || m.handlers[f.kind] == nil:
			return f.senseless()
		}
		if err := m.handlers[f.kind](from, f); err != nil {
			return err
		}
	}
}

// changed follows every change to p or to its membership. The caller holds the lock.
func (m *mesh) changed(p *peer) {
	if m.members.left[p.rank] && !p.linked() {
		p.markGone()
	}
	m.mu.Notify()
}

// awaitFrom calls step under c's lock until it succeeds, for a part that waits for
// something from a rank. It gives up when that rank is gone, or ctx or the job ends.
func (m *mesh) awaitFrom(ctx context.Context, rank int, c *wait.Cond, step func() bool) error {
	gone := m.peers[rank].gone
	for {
		// This is read first. A lost rank has then failed the job already, and step sees all that it sent.
		wasGone := gone.Err() != nil
		if m.job.Err() != nil {
			return context.Cause(m.job)
		}
		done, changed := c.Try(step)
		if done {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if wasGone {
			return hasLeft(rank)
		}
		select {
		case <-changed:
		case <-gone.Done():
		case <-ctx.Done():
		case <-m.job.Done():
		}
	}
}
