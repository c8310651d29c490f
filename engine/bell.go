package engine

import (
	"context"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	// fanOut keeps a small world to two hops, and a large one to few waiting receives a rank.
	fanOut = 16
	// lastRingLimit is how long a failing engine tries to wake its neighbours.
	lastRingLimit = 2 * time.Second
)

// bell calls other ranks into a cycle. A cycle is a collective, which cannot wait
// for ever, so an idle engine waits in receives instead, which can. A ring carries
// the cycle's number, and floods a tree of the ranks. The bell has a group of its
// own, which still works once a cycle has failed.
type bell struct {
	comm   *communicator.Comm
	wake   func()
	cancel context.CancelFunc

	listening, passing sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	cycle   uint64 // the latest that this rank has entered
	rung    uint64 // the latest that any rank has rung for
	broken  bool   // a neighbour cannot be heard
	closed  bool
}

func newBell(comm *communicator.Comm, wake func()) *bell {
	ctx, cancel := context.WithCancel(context.Background())
	b := &bell{comm: comm, wake: wake, cancel: cancel}
	b.changed.L = &b.mu
	for peer := range comm.Size() {
		if me := comm.Rank(); peer != me && (max(peer, me)-1)/fanOut == min(peer, me) {
			known := new(uint64) // the latest ring that has passed between the two; guarded by mu
			b.listening.Go(func() { b.listen(ctx, peer, known) })
			b.passing.Go(func() { b.pass(ctx, peer, known) })
		}
	}
	return b
}

func (b *bell) listen(ctx context.Context, peer int, known *uint64) {
	for cycle, broken := []uint64{0}, false; !broken; b.wake() {
		_, err := communicator.Receive(ctx, b.comm, cycle, peer, 0)
		broken = err != nil
		b.mu.Lock()
		*known, b.rung, b.broken = max(*known, cycle[0]), max(b.rung, cycle[0]), b.broken || broken
		b.changed.Broadcast()
		b.mu.Unlock()
	}
}

func (b *bell) pass(ctx context.Context, peer int, known *uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.closed || *known < b.rung {
		if *known == b.rung {
			b.changed.Wait()
			continue
		}
		*known = b.rung
		cycle := []uint64{b.rung}
		b.mu.Unlock()
		_ = communicator.Send(ctx, b.comm, cycle, peer, 0) // the cycle fails too, and says why
		b.mu.Lock()
	}
}

// calls reports whether this rank is wanted in its next cycle. A broken bell
// calls for ever, which leaves it to a cycle to find and spread the cause.
func (b *bell) calls() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.rung > b.cycle || b.broken
}

// enter counts a new cycle.
func (b *bell) enter() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cycle++
}

// hurry rings for the cycle that this rank entered last.
func (b *bell) hurry() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rung = max(b.rung, b.cycle)
	b.changed.Broadcast()
}

// close stops the bell. After a failure that the others may not know of, it first
// rings once more, so that they find it.
func (b *bell) close(failed bool) {
	b.mu.Lock()
	b.closed = true
	if failed {
		b.rung = max(b.rung, b.cycle+1)
	}
	b.changed.Broadcast()
	b.mu.Unlock()
	limit := time.AfterFunc(lastRingLimit, b.cancel)
	b.passing.Wait()
	limit.Stop()
	b.cancel()
	b.listening.Wait()
}
