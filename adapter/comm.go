package adapter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/poll"
)

// Comm runs collectives on device memory, among the ranks of a host
// communicator. Closing that communicator closes it.
type Comm struct {
	host   *communicator.Comm
	device Device
	direct Direct

	// ctx ends when the host communicator has closed.
	ctx context.Context

	turn    sync.Mutex // held during a call; guards the fields below
	number  uint64
	headers []byte
	staging staging
}

// Options tune a [Comm]. The zero value is usable.
type Options struct {
	// Direct takes the calls that it supports. Set it on all ranks or on none.
	Direct Direct
}

// New makes a device communicator over host. It is a collective.
func New(ctx context.Context, host *communicator.Comm, device Device, options Options) (*Comm, error) {
	c := &Comm{host: host, device: device, direct: options.Direct, headers: make([]byte, host.Size()*headerSize)}
	piece := []int64{int64(pieceSize(host.Info()))}
	if err := communicator.Allreduce(ctx, host, piece, communicator.Min); err != nil {
		return nil, err
	}
	c.staging = staging{host: host, device: device, piece: max(int(piece[0]), smallestPiece)}

	var cancel context.CancelCauseFunc
	c.ctx, cancel = context.WithCancelCause(context.Background())
	err := host.OnClose(func() error {
		cancel(communicator.Closed())
		c.turn.Lock()
		defer c.turn.Unlock()
		return c.staging.close()
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Allreduce combines every rank's buf with op, and leaves the result in all of them.
func (c *Comm) Allreduce(ctx context.Context, buf Buffer, op communicator.Operator, s Stream) error {
	return c.Do(ctx, communicator.Call{Kind: communicator.KindAllreduce, Type: buf.Type, Length: buf.Len, Operator: op}, buf.Pointer, s)
}

// Broadcast copies root's buf into every other rank's, which has the same length.
func (c *Comm) Broadcast(ctx context.Context, buf Buffer, root int, s Stream) error {
	return c.Do(ctx, communicator.Call{Kind: communicator.KindBroadcast, Type: buf.Type, Length: buf.Len, Root: root}, buf.Pointer, s)
}

// ReduceScatter combines every rank's buf with op, and gives each rank one block
// of the result: counts[r] elements for rank r, in rank order. It returns this
// rank's block, which is part of buf. The rest of buf is left undefined.
func (c *Comm) ReduceScatter(ctx context.Context, buf Buffer, counts []int, op communicator.Operator, s Stream) (Buffer, error) {
	err := c.Do(ctx, communicator.Call{Kind: communicator.KindReduceScatter, Type: buf.Type, Length: buf.Len, Operator: op, Counts: counts}, buf.Pointer, s)
	if err != nil {
		return Buffer{}, err
	}
	for _, n := range counts[:c.host.Rank()] {
		buf.Pointer += Pointer(n * buf.Type.Size())
	}
	buf.Len = counts[c.host.Rank()]
	return buf, nil
}

// Allgather treats buf as equal blocks, one for each rank in order. Each rank
// fills its own block, and receives the others.
func (c *Comm) Allgather(ctx context.Context, buf Buffer, s Stream) error {
	return c.Do(ctx, communicator.Call{Kind: communicator.KindAllgather, Type: buf.Type, Length: buf.Len}, buf.Pointer, s)
}

// Allgatherv is [Comm.Allgather] with counts[r] elements in rank r's block.
func (c *Comm) Allgatherv(ctx context.Context, buf Buffer, counts []int, s Stream) error {
	return c.Do(ctx, communicator.Call{Kind: communicator.KindAllgatherv, Type: buf.Type, Length: buf.Len, Counts: counts}, buf.Pointer, s)
}

// Synchronize waits for the work on s, within the host communicator's timeout.
// It involves no other rank, and collectives need none before or after them.
func (c *Comm) Synchronize(ctx context.Context, s Stream) error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if idle, err := c.device.Idle(s); idle || err != nil {
		return err
	}
	ctx, cancel := c.whileOpen(ctx)
	defer cancel()
	return await(ctx, c.host, c.device, s)
}

// Do makes any collective call on the call.Length elements at p. It sets the
// call's Number itself, and the Counts of an allgather.
func (c *Comm) Do(ctx context.Context, call communicator.Call, p Pointer, s Stream) error {
	if !c.turn.TryLock() {
		if c.ctx.Err() != nil {
			return context.Cause(c.ctx)
		}
		return c.fail(communicator.Errorf(communicator.ErrInvalid, communicator.NoRank, "two collectives ran at once on one communicator; give each thread or goroutine a Group of its own"))
	}
	defer c.turn.Unlock()
	call = c.complete(call)
	if err := c.run(ctx, &call, p, s); err != nil {
		return fmt.Errorf("device %v: %w", call.Header(), c.fail(err))
	}
	return nil
}

// complete numbers a call, and clears the fields that its kind does not use.
func (c *Comm) complete(given communicator.Call) communicator.Call {
	c.number++
	call := communicator.Call{Number: c.number, Kind: given.Kind, Type: given.Type, Length: given.Length}
	if call.Kind.Reduces() {
		call.Operator = given.Operator
	}
	switch call.Kind {
	case communicator.KindBarrier:
		call.Type, call.Length = communicator.Uint8, 0
	case communicator.KindBroadcast:
		call.Root = given.Root
	case communicator.KindAllgather:
		call.Counts = slices.Repeat([]int{call.Length / c.host.Size()}, c.host.Size())
	case communicator.KindAllgatherv, communicator.KindReduceScatter:
		call.Counts = given.Counts
	default:
	}
	return call
}

func (c *Comm) run(ctx context.Context, call *communicator.Call, p Pointer, s Stream) error {
	if err := call.Check(c.host.Size()); err != nil {
		return err
	}
	if err := c.Synchronize(ctx, s); err != nil {
		return err
	}
	bytes := call.Length * call.Type.Size()
	if bytes > 0 {
		if p%Pointer(call.Type.Size()) != 0 {
			return communicator.Invalidf("the pointer %#x is not aligned for %v; give a multiple of %d", p, call.Type, call.Type.Size())
		}
		if err := c.device.Check(p, bytes); err != nil {
			return err
		}
	}
	// A call of one piece is one host call, which checks itself and so saves a round
	// trip, unless it could pass for another rank's exchange of headers.
	likeHeaders := call.Kind == communicator.KindAllgather && bytes == len(c.headers)
	if c.direct != nil || bytes > c.staging.piece || likeHeaders {
		if err := c.agree(ctx, call.Header()); err != nil {
			return err
		}
	}
	ctx, cancel := c.whileOpen(ctx)
	defer cancel()
	switch {
	case bytes == 0:
		return c.host.Do(ctx, *call, nil)
	case c.direct != nil && c.direct.Supports(call):
		return c.direct.Run(ctx, call, p)
	case c.host.Size() == 1: // the input is the result
		return c.host.Barrier(ctx)
	}
	return c.staging.run(ctx, call, p)
}

const headerSize = len(communicator.Header{})

// agree returns a mismatch on all ranks unless they all make the same call.
func (c *Comm) agree(ctx context.Context, mine communicator.Header) error {
	copy(c.headers[c.host.Rank()*headerSize:], mine[:])
	if err := communicator.Allgather(ctx, c.host, c.headers); err != nil {
		return err
	}
	first := communicator.Header(c.headers)
	for rank := range c.host.Size() {
		if other := communicator.Header(c.headers[rank*headerSize:]); other != first {
			ranks := c.host.Membership().Ranks
			return c.host.Info().Mismatch(ranks[0], first, ranks[rank], other)
		}
	}
	return nil
}

// fail ends the host's group with err on all ranks, unless it has ended already.
func (c *Comm) fail(err error) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(err)
	_ = c.host.Barrier(ctx) // a cancelled collective fails its group with the cause
	return err
}

func (c *Comm) whileOpen(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	unhook := context.AfterFunc(c.ctx, func() { cancel(context.Cause(c.ctx)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

var errBusy = errors.New("the stream is busy")

// await waits for the work on s, within host's timeout.
func await(ctx context.Context, host *communicator.Comm, device Device, s Stream) error {
	limit := host.Options().Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errBusy)
	defer cancel()
	err := poll.Until(ctx, func() (bool, error) { return device.Idle(s) })
	if errors.Is(err, errBusy) {
		info := host.Info()
		return communicator.Errorf(communicator.ErrTimeout, info.Rank,
			"timed out after %v waiting for work on the GPU of %s; look for a kernel that never ends, or raise COMMUNICATOR_TIMEOUT if it is only slow", limit, info.Describe(info.Rank))
	}
	return err
}
