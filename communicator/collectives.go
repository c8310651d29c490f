package communicator

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Allreduce combines every rank's buf with op, and leaves the result in all of them.
func Allreduce[T Element](ctx context.Context, c *Comm, buf []T, op Operator) error {
	return c.Do(ctx, Call{Kind: KindAllreduce, Type: TypeOf[T](), Operator: op}, reduce.Bytes(buf))
}

// Broadcast copies root's buf into every other rank's, which has the same length.
func Broadcast[T Element](ctx context.Context, c *Comm, buf []T, root int) error {
	return c.Do(ctx, Call{Kind: KindBroadcast, Type: TypeOf[T](), Root: root}, reduce.Bytes(buf))
}

// ReduceScatter combines every rank's buf with op, and gives each rank one block
// of the result: counts[r] elements for rank r, in rank order. It returns this
// rank's block, which is part of buf. The rest of buf is left undefined.
func ReduceScatter[T Element](ctx context.Context, c *Comm, buf []T, counts []int, op Operator) ([]T, error) {
	err := c.Do(ctx, Call{Kind: KindReduceScatter, Type: TypeOf[T](), Operator: op, Counts: counts}, reduce.Bytes(buf))
	if err != nil {
		return nil, err
	}
	for _, n := range counts[:c.Rank()] {
		buf = buf[n:]
	}
	return buf[:counts[c.Rank()]], nil
}

// Allgather treats buf as equal blocks, one for each rank in order. Each rank
// fills its own block, and receives the others.
func Allgather[T Element](ctx context.Context, c *Comm, buf []T) error {
	return c.Do(ctx, Call{Kind: KindAllgather, Type: TypeOf[T]()}, reduce.Bytes(buf))
}

// Allgatherv is [Allgather] with counts[r] elements in rank r's block.
func Allgatherv[T Element](ctx context.Context, c *Comm, buf []T, counts []int) error {
	return c.Do(ctx, Call{Kind: KindAllgatherv, Type: TypeOf[T](), Counts: counts}, reduce.Bytes(buf))
}

// maxExchange bounds what other ranks' word can make Exchange allocate.
const maxExchange = 1 << 30

// Exchange returns every rank's slice, in rank order, when ranks do not know
// each other's lengths. It takes two calls, and at most 1 GiB from all ranks
// together; [Allgatherv] has no such limit.
func Exchange[T Element](ctx context.Context, c *Comm, mine []T) ([][]T, error) {
	lengths := make([]uint64, c.Size())
	lengths[c.Rank()] = uint64(len(mine))
	if err := Allgather(ctx, c, lengths); err != nil {
		return nil, err
	}
	counts, total := make([]int, c.Size()), 0
	for rank, n := range lengths {
		if n > uint64(maxExchange/TypeOf[T]().Size()-total) {
			return nil, Errorf(ErrInvalid, c.members.Ranks[rank], "the %d elements of %s take an exchange past its limit of 1 GiB; use Allgatherv", n, c.Describe(rank))
		}
		counts[rank] = int(n)
		total += int(n)
	}
	buf, all := make([]T, total), make([][]T, c.Size())
	rest := buf
	for rank, n := range counts {
		all[rank], rest = rest[:n:n], rest[n:]
	}
	copy(all[c.Rank()], mine)
	if err := Allgatherv(ctx, c, buf, counts); err != nil {
		return nil, err
	}
	return all, nil
}

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.Do(ctx, Call{Kind: KindBarrier}, nil)
}

// Do makes any collective call on the bytes of buf, for programs that learn the
// type only at run time. It sets the call's Number and Length itself, and the
// Counts of an allgather.
func (c *Comm) Do(ctx context.Context, call Call, buf []byte) error {
	if !c.turn.TryLock() {
		// Ranks could order the two calls differently, so neither may go on.
		c.cancel(Errorf(ErrInvalid, NoRank, "two collectives ran at once on one communicator; give each thread or goroutine a Group of its own"))
		return context.Cause(c.ctx)
	}
	defer c.turn.Unlock()
	if c.ctx.Err() != nil {
		return c.fail(context.Cause(c.ctx))
	}
	err := c.prepare(call, buf)
	if err == nil {
		if c.track != nil {
			c.traceCall(len(buf))
		}
		err = c.run(ctx, buf)
		c.track.End(err)
	}
	if err != nil {
		return c.fail(fmt.Errorf("%v%s: %w", c.call.Header(), c.inGroup(), err))
	}
	return nil
}

// prepare completes and checks the call, in c.call.
func (c *Comm) prepare(given Call, buf []byte) error {
	call := &c.call
	*call = Call{Number: c.number, Kind: given.Kind, Type: given.Type}
	c.number++
	if call.Kind.Reduces() {
		call.Operator = given.Operator
	}
	if call.Kind == KindBarrier {
		call.Type, buf = Uint8, nil
	}
	if size := call.Type.Size(); size > 0 {
		call.Length = len(buf) / size
		if len(buf)%size != 0 {
			return Errorf(ErrInvalid, NoRank, "%d bytes are not a whole number of %v elements; check the type", len(buf), call.Type)
		}
	}
	switch call.Kind {
	case KindBroadcast:
		call.Root = given.Root
	case KindAllgather:
		c.counts = c.counts[:0]
		for range c.Size() {
			c.counts = append(c.counts, call.Length/c.Size())
		}
		call.Counts = c.counts
	case KindAllgatherv, KindReduceScatter:
		c.counts = append(c.counts[:0], given.Counts...)
		call.Counts = c.counts
	default:
	}
	return call.Check(c.Size())
}

func (c *Comm) run(ctx context.Context, buf []byte) error {
	c.enter(ctx)
	// The check follows enter, so that no cancellation falls between the two.
	err := ctx.Err()
	if err == nil {
		c.chunks.Reset(c.call.Type.Size(), c.call.Length, c.call.Counts, c.world.info.ChunkSize)
		c.chunks.Start(c.world.info.Window)
		c.chunks.Data = buf
		err = c.group.Run(c.ctx, &c.call, &c.chunks)
		if err == nil {
			err = c.chunks.Finished()
		}
		c.chunks.Data = nil
	} else {
		err = context.Cause(ctx)
	}
	c.exit()
	return causeOf(c.ctx, err)
}

// fail ends the group with err, tells the other members once, and returns err.
// The caller holds c.turn.
func (c *Comm) fail(err error) error {
	c.cancel(err)
	if c.told || errors.Is(err, ErrClosed) {
		return err
	}
	c.told = true
	cause := AsError(err)
	if cause.Rank == NoRank && cause.Code != ErrTimeout && cause.Code != ErrOverflow && cause.Code != ErrTampered {
		me := c.world.info.Rank
		cause = Errorf(ErrAborted, me, "%s gave up: %v", c.world.info.Describe(me), err)
	} else if inner, ok := errors.AsType[*Error](err); ok {
		cause = inner // the others say themselves which call it ended
	}
	c.group.Fail(cause)
	return err
}

// breakOff fails the group from outside a collective.
func (c *Comm) breakOff(err error) error {
	c.cancel(err)
	// A running collective sees the cancellation and tells the others itself.
	if c.turn.TryLock() {
		defer c.turn.Unlock()
		_ = c.fail(context.Cause(c.ctx))
	}
	return err
}

func (c *Comm) inGroup() string {
	if c.members.ID == 0 {
		return ""
	}
	return fmt.Sprintf(" in group %q", c.members.Name)
}
