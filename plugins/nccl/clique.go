package nccl

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/poll"
)

// smallestShare is the fewest bytes that are worth a stream of their own.
const smallestShare = 1 << 20

// clique is a group's NCCL communicators. Its methods run on the worker's thread,
// in the GPU's context.
type clique struct {
	nccl       *library
	device     gpu.Device
	rank, size int
	lanes      []*lane
}

// lane is one NCCL communicator and its stream.
type lane struct {
	comm    handle
	stream  adapter.Stream
	destroy func() error
}

func (c *clique) open(ids []uniqueID) error {
	for _, id := range ids {
		stream, destroy, err := c.device.NewStream()
		if err != nil {
			return err
		}
		l := &lane{stream: stream, destroy: destroy}
		c.lanes = append(c.lanes, l)
		if err := c.nccl.check(c.nccl.commInitRank(&l.comm, int32(c.size), id, int32(c.rank)), "join the other ranks"); err != nil {
			return err
		}
	}
	return nil
}

// close aborts the communicators. Destroying them would wait for other ranks, and
// nothing is lost: a call returns only once it is done on all of them.
func (c *clique) close() (err error) {
	for _, l := range c.lanes {
		if l.comm != 0 {
			err = errors.Join(err, c.nccl.check(c.nccl.commAbort(l.comm), "stop"))
		}
	}
	for _, l := range c.lanes {
		// An aborted kernel takes a moment to end. Those who wait for this have limits.
		err = errors.Join(err, poll.Until(context.Background(), func() (bool, error) { return c.device.Idle(l.stream) }), l.destroy())
	}
	return err
}

// run makes a call in place, and waits for it.
func (c *clique) run(ctx context.Context, call *communicator.Call, at adapter.Pointer) error {
	bytes := call.Length * call.Type.Size()
	lanes := c.lanes[:min(len(c.lanes), max(1, bytes/smallestShare))]
	for i, l := range lanes {
		if err := c.nccl.check(c.launch(call, at, l, i, len(lanes)), "start a call"); err != nil {
			return err
		}
	}
	return poll.Until(ctx, func() (bool, error) {
		done := true
		for _, l := range lanes {
			// An error can also end the kernel, so it is asked for after the stream's state.
			idle, err := c.device.Idle(l.stream)
			if err != nil {
				return false, err
			}
			var state result
			if r := c.nccl.getAsyncError(l.comm, &state); r != success {
				state = r
			}
			if state != success && state != inProgress {
				return false, c.nccl.check(state, "finish a call")
			}
			done = done && idle
		}
		return done, nil
	})
}

// launch queues a lane's share of a call: part i of n, of every block.
func (c *clique) launch(call *communicator.Call, at adapter.Pointer, l *lane, i, n int) result {
	// What is only moved goes as bytes, so that every type can be.
	t, op, size, units := dataTypes[call.Type], reductions[call.Operator], call.Type.Size(), 1
	if !call.Kind.Reduces() {
		t, units = dataTypes[communicator.Uint8], size
	}
	share := func(start, length int) (adapter.Pointer, uintptr) {
		lo, hi := length*i/n, length*(i+1)/n
		return at + adapter.Pointer((start+lo)*size), uintptr((hi - lo) * units)
	}
	if !call.Kind.PerRank() {
		p, count := share(0, call.Length)
		if call.Kind == communicator.KindAllreduce {
			return c.nccl.allReduce(p, p, count, t, op, l.comm, l.stream)
		}
		return c.nccl.broadcast(p, p, count, t, int32(call.Root), l.comm, l.stream)
	}
	if block := call.Counts[0]; n == 1 && slices.Min(call.Counts) == slices.Max(call.Counts) {
		mine, count := share(c.rank*block, block)
		if call.Kind.Reduces() {
			return c.nccl.reduceScatter(at, mine, count, t, op, l.comm, l.stream)
		}
		return c.nccl.allGather(mine, at, count, t, l.comm, l.stream)
	}

	// NCCL has no uneven blocks, but it runs a group of calls as one.
	r := c.nccl.groupStart()
	if r != success {
		return r
	}
	start := 0
	for root, length := range call.Counts {
		switch p, count := share(start, length); {
		case count == 0 || r != success:
		case call.Kind.Reduces():
			r = c.nccl.reduce(p, p, count, t, op, int32(root), l.comm, l.stream)
		default:
			r = c.nccl.broadcast(p, p, count, t, int32(root), l.comm, l.stream)
		}
		start += length
	}
	return cmp.Or(r, c.nccl.groupEnd())
}
