//go:build mpi

package mpi

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
)

const (
	headerSize = len(communicator.Header{})
	// answerLimit is how long a rank has to say where it is.
	answerLimit = 500 * time.Millisecond
)

// OpenGroup serves only the world. Making an MPI communicator blocks until all
// its members come, which would hold up every other group meanwhile.
func (b *backend) OpenGroup(_ context.Context, members communicator.Membership) (communicator.Group, error) {
	if members.ID != 0 {
		return nil, communicator.ErrUnsupported
	}
	return &b.world, nil
}

// world runs the collectives of all ranks. The backend's lock guards it.
type world struct {
	backend        *backend
	collective     collective
	poller         spin.Poller // Run's own
	home           spin.Home   // likewise
	core           int32
	gate           *gate  // posted, and not yet open
	posted, passed uint64 // gates
	calls          uint64 // finished
	departed       []int
	question       uint64
	failure        error
}

// gate is a rank's promise to run one chunk, if all ranks promise the same.
type gate struct {
	operation
	call      communicator.Call
	blocks    [][]byte
	abandoned bool // Run has returned, and blocks is a copy
}

// Core lets the trainer wait on the core that does its work.
func (w *world) Core() int32 { return w.core }

func (w *world) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	w.home.Go()
	for i := range chunks.Len() {
		blocks, err := chunks.Next()
		if err != nil {
			return err
		}
		if err := w.runChunk(ctx, &gate{call: *call, blocks: blocks}, i == chunks.Len()-1); err != nil {
			return err
		}
		if err := chunks.Release(); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) runChunk(ctx context.Context, g *gate, last bool) error {
	agreed := false
	err := w.backend.awaitWith(ctx, &w.poller, func() (open bool, err error) {
		if w.gate == nil {
			err = w.obstacle()
			if err == nil {
				err = w.post(g)
			}
			if err != nil {
				return false, err
			}
		}
		open, agreed, err = w.pass()
		if !open && err == nil {
			return false, w.obstacle()
		}
		if agreed && last {
			w.calls++
		}
		return true, err
	})
	if err != nil {
		w.backend.lock <- struct{}{} // only this goroutine can be in a blocking call
		defer func() { <-w.backend.lock }()
		w.abandon()
		return err
	}
	if !agreed {
		return w.disagreement(ctx, g.call.Header())
	}
	return nil
}

// obstacle says why the next gate will never open, if that is known.
func (w *world) obstacle() error {
	if err := cmp.Or(w.backend.failure, w.failure); err != nil {
		return err
	}
	for _, rank := range w.departed {
		if w.backend.peers[rank].passed <= w.passed {
			return w.backend.leftError(rank)
		}
	}
	return nil
}

// post starts a bitwise and of the header and its complement. That gives both
// back unchanged only if every rank's header is the same.
func (w *world) post(g *gate) error {
	g.operation = newOperation(2 * headerSize)
	for i, b := range g.call.Header() {
		g.bytes()[i], g.bytes()[headerSize+i] = b, ^b
	}
	w.gate = g
	w.posted++
	return g.startAnd()
}

// pass runs the chunk if its gate has opened on equal headers.
func (w *world) pass() (open, agreed bool, err error) {
	g := w.gate
	open, err = g.done()
	if !open || err != nil {
		return false, false, err
	}
	defer g.free()
	w.gate = nil
	w.passed++
	for i, b := range g.bytes()[:headerSize] {
		if g.bytes()[headerSize+i] != ^b {
			return true, false, nil
		}
	}
	return true, true, w.collective.run(&g.call, g.blocks)
}

// abandon lets go of the caller's buffer. A posted gate cannot be withdrawn.
func (w *world) abandon() {
	if g := w.gate; g != nil {
		g.abandoned, g.blocks = true, slices.Clone(g.blocks)
		rest := slices.Concat(g.blocks...)
		for i, block := range g.blocks {
			g.blocks[i], rest = rest[:len(block)], rest[len(block):]
		}
	}
}

// keepPromise joins the others in a chunk that this rank has given up on.
func (w *world) keepPromise() {
	if w.gate != nil && w.gate.abandoned && !slices.ContainsFunc(w.backend.peers, func(p peer) bool { return p.lost }) {
		_, _, _ = w.pass() // this rank's call has failed already
	}
}

// owed reports whether, going by their last words, all the others reached an abandoned gate.
func (w *world) owed() bool {
	for rank, p := range w.backend.peers {
		if rank != w.backend.info.Rank && (p.posted < w.posted || p.lost) {
			return false
		}
	}
	return w.gate != nil
}

// disagreement gathers the headers, to name a rank that differs from most.
func (w *world) disagreement(ctx context.Context, mine communicator.Header) error {
	b := w.backend
	all, posted := newOperation(b.info.Size*headerSize), false
	copy(all.bytes()[b.info.Rank*headerSize:], mine[:])
	err := b.await(ctx, func() (bool, error) {
		if err := cmp.Or(b.failure, w.failure); err != nil {
			return false, err
		}
		if !posted {
			posted = true
			return false, all.startGather(headerSize)
		}
		return all.done()
	})
	if err != nil {
		return err
	}
	defer all.free()
	var headers []communicator.Header
	usual, votes := 0, map[communicator.Header]int{}
	for encoded := range slices.Chunk(all.bytes(), headerSize) {
		header := communicator.Header(encoded)
		headers = append(headers, header)
		votes[header]++
		if votes[header] > votes[headers[usual]] {
			usual = len(headers) - 1
		}
	}
	odd := slices.IndexFunc(headers, func(h communicator.Header) bool { return h != headers[usual] })
	return b.info.Mismatch(usual, headers[usual], odd, headers[odd])
}

// Missing asks every rank which gate it has reached. The silent ones come first.
func (w *world) Missing(ctx context.Context) ([]int, error) {
	b := w.backend
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	var question uint64
	var silent, late []int
	// A blocking call that is stuck keeps the lock, and then nobody is named.
	_ = b.await(ctx, func() (bool, error) {
		if question == 0 {
			w.question++
			question = w.question
			for rank := range b.peers {
				b.tell(rank, noteQuestion, question, 0, nil)
			}
		}
		silent, late = nil, nil
		for rank, p := range b.peers {
			switch {
			case rank == b.info.Rank || p.posted >= w.posted && (p.left || p.answered == question):
			case p.answered != question && !p.left:
				silent = append(silent, rank)
			default:
				late = append(late, rank)
			}
		}
		return len(silent) == 0, nil
	})
	return append(silent, late...), nil
}

func (w *world) Fail(cause *communicator.Error) {
	w.backend.briefly(func() {
		if w.failure == nil && w.backend.failure == nil {
			w.backend.announce(noteFailure, cause)
		}
		w.failure = cmp.Or(w.failure, error(cause))
	}, func() bool { return true }) // Close waits for the notes, and a frozen rank takes none
}

// Close does nothing: the backend closes with its world, and says the farewell.
func (w *world) Close() error { return nil }

func (w *world) lastCall() string { return fmt.Sprintf("after call %d", max(w.calls, 1)-1) }
