// Package liveness keeps a group's members informed of each other, where each
// talks to only a few of them. It spreads the news that the group has ended, and
// finds the rank that holds up a call. Its owner carries its messages.
package liveness

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
)

// Nobody is the peer of a rank that waits for none.
const Nobody = -1

// Cause is an error on its way between ranks.
type Cause struct {
	Code    uint8
	Rank    int
	Message string
}

// Message passes between two members' monitors, in order. One field is set.
type Message struct {
	Notice *notice `json:",omitempty"`
	Probe  *trace  `json:",omitempty"`
	Report *trace  `json:",omitempty"`
}

// notice says that a member will not finish the call numbered From. It has done
// its part in all earlier ones, so slower members still complete those.
type notice struct {
	From  uint64
	Cause Cause
}

// Monitor follows one rank's calls in one group. Ranks are counted in the world.
type Monitor struct {
	rank    int
	send    func(peer int, message Message)
	toError func(Cause) error
	ctx     context.Context
	cancel  context.CancelCauseFunc
	unhook  func() bool
	waiting atomic.Int64

	mu      sync.Mutex
	done    uint64 // calls completed, which is the number of the next
	running bool
	failed  bool           // the last call ended without completing
	notice  *notice        // the one with the lowest From
	peers   map[int]uint64 // who to tell, and the lowest From that each knows of
	traces  map[uint64]chan trace
	traced  uint64
}

// New returns a monitor that ends with job at the latest. Send must not wait.
func New(job context.Context, rank int, send func(peer int, message Message), toError func(Cause) error) *Monitor {
	m := &Monitor{rank: rank, send: send, toError: toError, peers: map[int]uint64{}, traces: map[uint64]chan trace{}}
	m.ctx, m.cancel = context.WithCancelCause(job)
	return m
}

// Context ends, with the reason, once the running or next call cannot complete.
func (m *Monitor) Context() context.Context { return m.ctx }

// Begin marks the start of a call. All calls have the same ctx.
func (m *Monitor) Begin(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unhook == nil {
		m.unhook = context.AfterFunc(ctx, func() { m.cancel(context.Cause(ctx)) })
	}
	m.waiting.Store(Nobody)
	m.running = m.ctx.Err() == nil
	if m.running {
		return nil
	}
	return context.Cause(m.ctx)
}

// Await records the peer that the running call is waiting for, or Nobody. The
// record outlasts the group's end, which wakes the call, since peers may still ask.
func (m *Monitor) Await(peer int) {
	if m.ctx.Err() == nil {
		m.waiting.Store(int64(peer))
	}
}

// Finish marks the end of a call.
func (m *Monitor) Finish(completed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running, m.failed = false, !completed
	if completed {
		m.done++
		m.apply()
	}
}

// Inform adds a peer to those that hear of the group's end from this rank.
func (m *Monitor) Inform(peer int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.peers[peer]; !known {
		m.peers[peer] = math.MaxUint64
		m.spread()
	}
}

// Fail ends the group from the first call that this rank has not completed,
// unless it has already ended by then.
func (m *Monitor) Fail(cause Cause) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.learn(&notice{From: m.done, Cause: cause})
}

// Leave is Fail for a rank, called name, that closes the group.
func (m *Monitor) Leave(code uint8, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	when := "before all members had come"
	if m.done > 0 {
		when = fmt.Sprint("after call ", m.done-1)
	}
	message := fmt.Sprintf("%s left %s; every rank must make the same calls", name, when)
	m.learn(&notice{From: m.done, Cause: Cause{Code: code, Rank: m.rank, Message: message}})
	if m.unhook != nil {
		m.unhook()
	}
}

// Handle takes a message from a peer's monitor.
func (m *Monitor) Handle(peer int, message Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case message.Notice != nil:
		if from, known := m.peers[peer]; !known || message.Notice.From < from {
			m.peers[peer] = message.Notice.From
		}
		m.learn(message.Notice)
	case message.Probe != nil:
		m.answer(*message.Probe)
	case message.Report != nil:
		m.report(*message.Report)
	}
}

func (m *Monitor) learn(n *notice) {
	if m.notice == nil || n.From < m.notice.From {
		m.notice = n
		m.spread()
		m.apply()
	}
}

func (m *Monitor) spread() {
	for peer, from := range m.peers {
		if m.notice != nil && m.notice.From < from {
			m.peers[peer] = m.notice.From
			m.send(peer, Message{Notice: m.notice})
		}
	}
}

func (m *Monitor) apply() {
	if m.notice != nil && m.notice.From <= m.done {
		m.cancel(m.toError(m.notice.Cause))
	}
}
