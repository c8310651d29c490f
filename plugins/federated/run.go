package federated

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/secure"
)

// run is one call in progress. It cuts chunks into parts, one for each step, and
// keeps a window of them in flight.
//
// Members have different windows, yet must send their parts in one order. New
// chunks go in order. Parts that must be summed again wait until no more chunks
// can be taken and all results are in, which is the same point for everyone.
type run struct {
	group  *group
	call   *communicator.Call
	chunks communicator.Chunks
	scheme scheme
	claim  hubwire.Claim

	held     queue[heldChunk]
	released int
	unsent   queue[part]
	flying   queue[part]
	again    queue[part]
	inFlight int // bytes
	window   int
}

type heldChunk struct {
	blocks [][]byte
	joined hubwire.Buffer // the blocks of a reduce-scatter, end to end
	parts  int            // that are not done
}

// part is what one step covers: some data to reduce, or a chunk's blocks to gather.
type part struct {
	secure.Position
	data   []byte
	blocks [][]byte
	cost   int
	sent   time.Time
}

func (g *group) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	r, p := &g.run, g.party
	select {
	case <-p.failed:
		return p.failure
	default:
	}
	r.call, r.chunks, r.claim, r.released = call, chunks, hubwire.Claim{Call: call.Header()}, 0
	if p.join.Masked {
		if g.keys == nil {
			if err := g.handshake(ctx, r.claim.Call); err != nil {
				return err
			}
		}
		r.claim = g.keys.Begin(r.claim.Call)
	}
	r.scheme = schemeFor(call, p.join.Masked)
	for r.released < chunks.Len() {
		if err := r.fill(); err != nil {
			return err
		}
		if err := r.drain(ctx); err != nil {
			return err
		}
	}
	g.lastCall = call.Number
	return nil
}

// fill sends parts until the window is full, or the next one must wait for a result.
func (r *run) fill() error {
	for {
		switch {
		case r.unsent.len() > 0:
		case r.released+r.held.len() < r.chunks.Len() && r.held.len() < r.group.party.info.Window:
			if err := r.takeChunk(); err != nil {
				return err
			}
		case r.flying.len() == 0 && r.again.len() > 0:
			r.unsent, r.again = r.again, r.unsent
		default:
			return nil
		}
		if r.flying.len() > 0 && r.inFlight+r.unsent.all()[0].cost > r.window {
			return nil
		}
		next := r.unsent.pop()
		piece := r.scheme.encode(r, next)
		piece.Claim, next.sent = r.claim, time.Now()
		r.window, r.inFlight = r.group.send(piece), r.inFlight+next.cost
		r.flying.push(next)
	}
}

func (r *run) takeChunk() error {
	if r.flying.len() > 0 {
		runtime.Gosched() // on one thread, the link would otherwise idle until the whole window is encoded
	}
	blocks, err := r.chunks.Next()
	if err != nil {
		return err
	}
	chunk, whole := heldChunk{blocks: blocks}, part{blocks: blocks}
	whole.Chunk = r.released + r.held.len()
	switch r.call.Kind {
	case communicator.KindReduceScatter:
		// Every member gets the whole sum, so that each can check it and all find the same.
		chunk.joined = hubwire.Concat(blocks...)
		whole.data = chunk.joined.Bytes
	case communicator.KindAllreduce:
		whole.data = blocks[0]
	default:
	}
	chunk.parts = r.cut(whole, &r.unsent)
	r.held.push(chunk)
	return nil
}

// cut queues whole as parts that each fit a step, and returns how many.
func (r *run) cut(whole part, into *queue[part]) (n int) {
	span := r.scheme.span(r, whole.Tier)
	for at := 0; at == 0 || at < len(whole.data); at += span {
		p := whole
		p.Offset, p.data = whole.Offset+at, whole.data[at:min(at+span, len(whole.data))]
		p.cost = hubwire.Cost(r.scheme.resultSize(r, p))
		into.push(p)
		n++
	}
	return n
}

// drain waits for one result, and releases the chunks that are then done.
func (r *run) drain(ctx context.Context) error {
	p, oldest := r.group.party, r.flying.pop()
	result, err := r.group.take(ctx, oldest.sent)
	if err != nil {
		return err
	}
	defer result.Body.Free()
	if len(result.Body.Bytes) != r.scheme.resultSize(r, oldest) {
		return p.caught(errors.New("a result has the wrong length"))
	}
	tier, err := r.scheme.decode(r, oldest, result)
	if errors.Is(err, secure.ErrOverflow) {
		return communicator.Errorf(communicator.ErrOverflow, communicator.NoRank,
			"a sum does not fit %v (or, less likely, the hub altered it), and masked sums cannot wrap; use a wider type or smaller values", r.call.Type)
	} else if err != nil {
		return p.caught(err)
	}
	r.inFlight -= oldest.cost
	if r.group.keys != nil && oldest.Tier == 0 && r.call.Operator == communicator.Sum && r.call.Type >= communicator.Float16 {
		r.group.floats.chunks++
		r.group.floats.repeated += min(tier, 1)
	}
	chunk := &r.held.all()[oldest.Chunk-r.released]
	chunk.parts--
	if tier > 0 {
		p.log.Debug("summing floats again, in wider lanes", "call", r.call.Number, "chunk", oldest.Chunk, "tier", tier)
		oldest.Tier = tier
		chunk.parts += r.cut(oldest, &r.again)
	}
	for r.held.len() > 0 && r.held.all()[0].parts == 0 {
		if err := r.release(r.held.pop()); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) release(chunk heldChunk) error {
	if r.call.Kind == communicator.KindReduceScatter {
		rest, me := chunk.joined.Bytes, r.group.members.Rank
		for _, block := range chunk.blocks[:me] {
			rest = rest[len(block):]
		}
		copy(chunk.blocks[me], rest)
		chunk.joined.Free()
	}
	r.released++
	return r.chunks.Release()
}
