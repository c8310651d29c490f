package commtest

import (
	"context"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// queueLimit is small, so that programs that count on buffering stall here first.
const queueLimit = 4

// Memory returns a connected world of size ranks in this process, for tests.
// Drive each rank from its own goroutine. It panics if size is out of range.
func Memory(size int) []*communicator.Comm {
	members, err := ConnectMemory(context.Background(), size, communicator.Options{})
	if err != nil {
		panic(err)
	}
	comms := make([]*communicator.Comm, size)
	for rank, member := range members {
		comms[rank] = member.Comm
	}
	return comms
}

// ConnectMemory is the [Connect] of the in-memory backend, which has only send
// and receive.
func ConnectMemory(ctx context.Context, size int, options communicator.Options) ([]Member, error) {
	n := newNetwork(size)
	members := make([]Member, size)
	err := Each(size, func(rank int) (err error) {
		b := &memory{n, rank}
		members[rank].Kill = func() error {
			b.Abort(communicator.Errorf(communicator.ErrPeerLost, rank, "rank %d was killed; start the job again", rank))
			return nil
		}
		members[rank].Freeze = func() (thaw func(), err error) {
			b.set(frozen)
			return func() { b.set(alive) }, nil
		}
		members[rank].Comm, err = communicator.New(ctx, b, options)
		return err
	})
	return members, err
}

type state int

const (
	alive state = iota
	frozen
	left
)

type queue struct {
	from, to int
	tag      uint64
}

type network struct {
	mu      sync.Mutex
	queues  map[queue][][]byte
	states  []state
	failure error
	changed wait.Signal
}

func newNetwork(size int) *network {
	return &network{queues: map[queue][][]byte{}, states: make([]state, size)}
}

type memory struct {
	*network
	rank int
}

func (m *memory) Info() communicator.Info {
	return communicator.Info{Name: "memory", Rank: m.rank, Size: len(m.states)}
}

// await retries step, under the lock, until it succeeds or cannot any more.
func (m *memory) await(ctx context.Context, peer int, step func() bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		switch {
		case m.failure != nil:
			return m.failure
		case m.states[m.rank] == frozen:
		case step():
			m.changed.Notify()
			return nil
		case m.states[peer] == left:
			return communicator.Errorf(communicator.ErrPeerLeft, peer, "rank %d has left; keep it open until the others are done with it", peer)
		}
		changed := m.changed.Next()
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.mu.Lock()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

func (m *memory) Send(ctx context.Context, peer int, tag uint64, message []byte) error {
	q, message := queue{m.rank, peer, tag}, slices.Clone(message)
	return m.await(ctx, peer, func() bool {
		if len(m.queues[q]) == queueLimit || m.states[peer] == left {
			return false
		}
		m.queues[q] = append(m.queues[q], message)
		return true
	})
}

func (m *memory) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error) {
	q := queue{peer, m.rank, tag}
	var message []byte
	err := m.await(ctx, peer, func() bool {
		waiting := m.queues[q]
		if len(waiting) == 0 {
			return false
		}
		message, m.queues[q] = waiting[0], waiting[1:]
		if len(waiting) == 1 {
			delete(m.queues, q)
		}
		return true
	})
	copy(buf, message)
	return len(message), err
}

func (m *memory) Abort(cause *communicator.Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == nil {
		m.failure = cause
	}
	m.changed.Notify()
}

func (m *memory) Close() error {
	m.set(left)
	return nil
}

func (m *memory) set(s state) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.states[m.rank] != left {
		m.states[m.rank] = s
	}
	m.changed.Notify()
}
