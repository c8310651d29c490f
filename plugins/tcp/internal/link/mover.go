package link

import (
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
)

// A step that cannot move looks eagerly, then yields its core, and then sleeps.
const (
	eager  = 20 * time.Microsecond
	yields = 1000
)

// Broken reports that a link to a rank of the group has failed.
type Broken struct {
	Peer int
	Err  error
}

func (b *Broken) Error() string { return b.Err.Error() }

// Mover takes one group's steps.
type Mover struct {
	ctx    context.Context
	await  func(peer int)
	ended  *os.File // hangs up when ctx ends
	endedW *os.File
	polls  []unix.PollFd
	poller spin.Poller

	step     *algorithms.Step
	to, from *Link
	out, in  algorithms.Cursor
	header   algorithms.Header
	unread   int    // bytes of the header still to come
	staging  []byte // where a socket puts bytes that are to be combined
}

// NewMover returns a Mover whose waits end with ctx. It tells await of the peer
// that it goes to sleep for. Crowded means that ranks have to share cores.
func NewMover(ctx context.Context, crowded bool, await func(peer int)) (*Mover, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = w.Close() })
	m := &Mover{ctx: ctx, await: await, ended: r, endedW: w, polls: []unix.PollFd{{Fd: int32(r.Fd()), Events: unix.POLLIN}}}
	if !crowded {
		m.poller.Eager = eager
	}
	return m, nil
}

// Close frees the Mover, once no step is running.
func (m *Mover) Close() {
	_ = m.endedW.Close() // ctx may have closed it
	_ = m.ended.Close()
}

// Exchange takes a step over the links to its peers, which are nil where it has none.
func (m *Mover) Exchange(step *algorithms.Step, to, from *Link) error {
	m.step, m.to, m.from, m.unread = step, to, from, 0
	m.out.Reset(nil)
	if to != nil {
		m.out.Reset(step.Header, step.Out...)
	}
	var header *algorithms.Header
	if from != nil && step.Header != nil {
		header, m.unread = &m.header, len(m.header)
	}
	if from == nil || from.shared != nil || step.Combine == nil {
		m.in.Reset(header, step.In...)
		return m.run()
	}
	n := algorithms.Size(step.In)
	m.staging = slices.Grow(m.staging[:0], n)[:n]
	m.in.Reset(header, m.staging)
	if err := m.run(); err != nil {
		return err
	}
	m.in.Reset(nil, step.In...)
	m.in.Write(m.staging, step.Combine)
	return nil
}

func (m *Mover) run() (err error) {
	ready := func() (moved bool) {
		moved, err = m.advance()
		return moved || err != nil
	}
	for err == nil && m.out.Len()+m.in.Len() > 0 {
		if m.ctx.Err() != nil {
			return context.Cause(m.ctx)
		}
		if !m.poller.Until(yields, ready) {
			err = m.sleep()
		}
	}
	return err
}

// advance moves what it can in both directions, without waiting.
func (m *Mover) advance() (moved bool, err error) {
	var sent, received int
	switch {
	case m.out.Len() == 0:
	case m.to.shared == nil:
		sent, err = m.to.send(&m.out)
	default:
		sent, err = m.to.put(&m.out)
	}
	if err != nil {
		return false, &Broken{m.step.To, err}
	}
	switch {
	case m.in.Len() == 0:
	case m.from.shared == nil:
		received, err = m.from.receive(&m.in)
	case m.unread > 0:
		received, err = m.from.get(&m.in, m.unread, nil)
	default:
		received, err = m.from.get(&m.in, burst, m.step.Combine)
	}
	if err != nil {
		return false, &Broken{m.step.From, err}
	}
	if m.unread > 0 {
		m.unread -= received
		if m.unread <= 0 && m.header != *m.step.Header {
			return false, &algorithms.Disagreement{Peer: m.step.From, Header: m.header}
		}
	}
	return sent+received > 0, nil
}

// sleep waits until a link may be ready or the context has ended.
func (m *Mover) sleep() error {
	var links [2]*Link
	peer := m.step.To
	m.polls = m.polls[:1]
	watch := func(l *Link, event int16) {
		if l.shared != nil {
			event = unix.POLLIN
			l.shared.mine.asleep.Store(true)
		}
		links[len(m.polls)-1] = l
		m.polls = append(m.polls, unix.PollFd{Fd: int32(l.fd), Events: event})
	}
	if m.out.Len() > 0 {
		watch(m.to, unix.POLLOUT)
	}
	if m.in.Len() > 0 {
		watch(m.from, unix.POLLIN)
		peer = m.step.From
	}
	// The peer may have moved just before it could see that this end sleeps.
	moved, err := m.advance()
	if !moved && err == nil {
		m.await(peer)
		_, err = unix.Poll(m.polls, -1)
		err = unlessBusy(err)
		m.await(algorithms.None)
	}
	for i, poll := range m.polls[1:] {
		if l := links[i]; l.shared != nil {
			l.shared.mine.asleep.Store(false)
			if poll.Revents != 0 {
				l.woken()
			}
		}
	}
	return err
}
