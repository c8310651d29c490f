package nccl

import (
	"context"
	"errors"
	"runtime"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/sys/affinity"
	"github.com/fedcomm/fedcomm/internal/sys/poll"
)

// start makes the communicators, on a thread of its own. NCCL waits for ever for
// a rank that has failed to start. That thread is then lost, but the other groups'
// calls go on.
func (c *clique) start(ctx context.Context, ordinal, core int, ids []uniqueID) error {
	outcome := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that NCCL's state ends with the thread
		err := affinity.Run(core, func() (err error) {
			c.device, err = gpu.CUDA.Open(ordinal)
			if err != nil {
				return err
			}
			return c.device.Within(func() error { return c.join(ctx, ids) })
		})
		select {
		case outcome <- err:
			if err == nil {
				return
			}
		case <-ctx.Done():
		}
		// This comes after the report, since it may wait until the others have heard.
		if c.device != nil {
			_ = closeCliques(func() {}, c) // the failure to start is the one to report
		}
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *clique) join(ctx context.Context, ids []uniqueID) error {
	for _, id := range ids {
		stream, destroy, err := c.device.NewStream()
		if err != nil {
			return err
		}
		l := &lane{stream: stream, destroy: destroy}
		c.lanes = append(c.lanes, l)
		r := c.nccl.commInitRank(&l.comm, int32(c.size), id, int32(c.rank))
		if err := c.settle(ctx, l, r, "join the other ranks"); err != nil {
			return err
		}
	}
	return c.try(ctx)
}

// try makes calls of one byte, since some failures show only at the first call.
func (c *clique) try(ctx context.Context) (err error) {
	c.scratch, err = c.device.Alloc(1)
	if err != nil {
		return err
	}
	for _, l := range c.lanes {
		for _, kind := range []communicator.Kind{communicator.KindAllreduce, communicator.KindBroadcast} {
			call := &communicator.Call{Kind: kind, Type: communicator.Uint8, Operator: communicator.Max, Length: 1}
			if err := c.runOn(ctx, []*lane{l}, call, c.scratch); err != nil {
				return err
			}
		}
	}
	return nil
}

// closeCliques aborts the communicators of some cliques, which share a GPU. Unlike
// destroying them, that ends a running kernel. It loses nothing, since a call
// returns only once it is done on all ranks.
//
// An abort waits for every kernel on the GPU, and can wait for the other ranks'
// aborts. So all go in one group. Where NCCL is too old for that, the order counts:
// a clique with a running kernel must be first, and the rest alike on every rank.
//
// It calls quiet once NCCL can write to no buffer, which may be long before it returns.
func closeCliques(quiet func(), cliques ...*clique) error {
	defer quiet()
	if len(cliques) == 0 {
		return nil
	}
	var lanes []*lane
	for _, c := range cliques {
		lanes = append(lanes, c.lanes...)
	}
	first := cliques[0]
	ended := make(chan error)
	go func() {
		err := awaitKernels(first.device, lanes)
		if err == nil && first.phase != launching {
			quiet()
		}
		ended <- err
	}()
	err := first.device.Within(func() error { return first.nccl.abort(lanes) })
	err = errors.Join(err, <-ended)
	for _, c := range cliques {
		err = errors.Join(err, c.free())
	}
	return err
}

// awaitKernels has no limit of its own, since those who wait for it have.
func awaitKernels(device gpu.Device, lanes []*lane) (err error) {
	for _, l := range lanes {
		err = errors.Join(err, poll.Until(context.Background(), func() (bool, error) { return device.Idle(l.stream) }))
	}
	return err
}

func (l *library) abort(lanes []*lane) (err error) {
	grouped := l.code >= firstWithGroupedAborts
	if grouped {
		err = l.check(l.groupStart(), "stop")
	}
	for _, each := range lanes {
		if each.comm != 0 {
			err = errors.Join(err, l.check(l.commAbort(each.comm), "stop"))
		}
	}
	if grouped {
		err = errors.Join(err, l.check(l.groupEnd(), "stop"))
	}
	return err
}

// free gives back what an aborted clique holds on the GPU.
func (c *clique) free() (err error) {
	for _, l := range c.lanes {
		err = errors.Join(err, l.destroy())
	}
	if c.scratch != 0 {
		err = errors.Join(err, c.device.Free(c.scratch))
	}
	return errors.Join(err, c.device.Close())
}
