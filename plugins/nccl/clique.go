package nccl

import (
	"cmp"
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/sys/poll"
)

// smallestShare is the fewest bytes that are worth a stream of their own.
const smallestShare = 1 << 20

// clique is a group's NCCL communicators. Once it has started, its methods run on
// the worker's thread, in the GPU's context.
type clique struct {
	nccl       *library
	id         uint64
	rank, size int

	device  gpu.Device
	lanes   []*lane
	scratch adapter.Pointer
	phase   phase
}

// phase is how far a clique's last call has come.
type phase int

const (
	idle      phase = iota
	launching       // a non-blocking communicator may yet queue a kernel
	running
)

// lane is one NCCL communicator and its stream.
type lane struct {
	comm    handle
	stream  adapter.Stream
	destroy func() error
}

// run makes a call in place, and waits for it.
func (c *clique) run(ctx context.Context, call *communicator.Call, at adapter.Pointer) error {
	shares := max(1, call.Length*call.Type.Size()/smallestShare)
	return c.runOn(ctx, c.lanes[:min(len(c.lanes), shares)], call, at)
}

func (c *clique) runOn(ctx context.Context, lanes []*lane, call *communicator.Call, at adapter.Pointer) error {
	c.phase = launching
	for i, l := range lanes {
		r := c.launch(call, at, l, i, len(lanes))
		if err := c.settle(ctx, l, r, "start a call"); err != nil {
			return err
		}
	}
	c.phase = running
	err := poll.Until(ctx, func() (bool, error) { return c.finished(lanes) })
	if err == nil {
		c.phase = idle
	}
	return err
}

// settle waits until NCCL has done what it answered with r. NCCL_COMM_BLOCKING=0
// makes it answer first, and nothing may be asked of the communicator meanwhile.
func (c *clique) settle(ctx context.Context, l *lane, r result, doing string) error {
	if r.failed() {
		return c.nccl.check(r, doing)
	}
	return poll.Until(ctx, func() (bool, error) {
		state := c.state(l)
		if state == inProgress {
			return false, nil
		}
		return true, c.nccl.check(state, doing)
	})
}

func (c *clique) state(l *lane) (state result) {
	r := c.nccl.getAsyncError(l.comm, &state)
	return cmp.Or(r, state)
}

func (c *clique) finished(lanes []*lane) (bool, error) {
	done := true
	for _, l := range lanes {
		// An error can also end the kernel, so it is asked for after the stream's state.
		ended, err := c.device.Idle(l.stream)
		if err != nil {
			return false, err
		}
		state := c.state(l)
		if state.failed() {
			return false, c.nccl.check(state, "finish a call")
		}
		done = done && ended
	}
	return done, nil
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
		case count == 0 || r.failed():
		case call.Kind.Reduces():
			r = c.nccl.reduce(p, p, count, t, op, int32(root), l.comm, l.stream)
		default:
			r = c.nccl.broadcast(p, p, count, t, int32(root), l.comm, l.stream)
		}
		start += length
	}
	end := c.nccl.groupEnd()
	if r.failed() {
		return r
	}
	return end
}
