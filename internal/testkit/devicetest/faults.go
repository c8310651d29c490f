package devicetest

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"
	"unsafe"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
)

// settle gives other ranks time to be inside their calls. No check depends on it.
func settle() { time.Sleep(100 * time.Millisecond) }

func mismatches(ctx context.Context, r Rank) error {
	reduce := func(t communicator.Type, op communicator.Operator, n int) communicator.Call {
		return r.Call(communicator.KindAllreduce, t, op, n)
	}
	floats := func(n int) communicator.Call { return reduce(communicator.Float32, communicator.Sum, n) }
	for _, c := range []struct {
		calls [2]communicator.Call
		words []string
	}{
		{[2]communicator.Call{floats(409600), floats(409598)}, []string{"409600", "409598"}},
		{[2]communicator.Call{floats(8), reduce(communicator.Int32, communicator.Sum, 8)}, []string{"float32", "int32"}},
		{[2]communicator.Call{floats(8), reduce(communicator.Float32, communicator.Max, 8)}, []string{"sum", "max"}},
		// These begin with the same pieces.
		{[2]communicator.Call{floats(9 << 20), floats(9<<20 + 1)}, []string{"9437184", "9437185"}},
		{[2]communicator.Call{floats(1 << 20), floats(2 << 20)}, nil},
	} {
		g, err := r.Group(ctx, "mismatch")
		if err != nil {
			return err
		}
		call := c.calls[r.Host.Rank()]
		p, err := r.GPU.Alloc(4 * call.Length)
		if err != nil {
			return err
		}
		first, again := g.Device.Do(ctx, call, p, adapter.DefaultStream), g.Host.Barrier(ctx)
		_ = g.Host.Close() // a failed group may say so again
		if err := errors.Join(Expect(first, communicator.ErrMismatch, append(c.words, "rank 1")...), Expect(again, communicator.ErrMismatch), r.GPU.Free(p)); err != nil {
			return err
		}
	}
	return r.Check(ctx, Sum(3))
}

// badCalls has rank 1 make each kind of bad call while rank 0 waits in a good one.
func badCalls(ctx context.Context, r Rank) error {
	p, err := r.GPU.Alloc(64)
	if err != nil {
		return err
	}
	host := make([]int64, 1<<16)
	for _, c := range []struct {
		call  communicator.Call
		at    adapter.Pointer
		words string
	}{
		{Sum(8), adapter.Pointer(unsafe.Pointer(&host[0])), "not to device memory"},
		{Sum(1 << 30), p, "allocation ends"},
		{Sum(2), p + 4, "not aligned"},
		{Sum(-1), p, "-1 elements"},
	} {
		g, err := r.Group(ctx, "bad")
		if err != nil {
			return err
		}
		if r.Host.Rank() == 1 {
			err = Expect(g.Device.Do(ctx, c.call, c.at, adapter.DefaultStream), communicator.ErrInvalid, c.words)
		} else {
			err = Expect(g.Check(ctx, Sum(8)), communicator.ErrAborted, "rank 1", c.words)
		}
		err = errors.Join(err, r.Host.Barrier(ctx))
		if err != nil {
			return err
		}
		_ = g.Host.Close() // a failed group may say so again
	}
	return errors.Join(r.Check(ctx, Sum(3)), r.GPU.Free(p))
}

// killed ends rank 2's plugin while all ranks make call after call.
func killed(ctx context.Context, r Rank) error {
	p, err := r.GPU.Alloc(4 << 20)
	if err != nil {
		return err
	}
	defer func() { _ = r.GPU.Free(p) }()
	for n := 0; err == nil; n++ {
		if n == 2 && r.Host.Rank() == 2 {
			time.AfterFunc(5*time.Millisecond, func() { _ = syscall.Kill(r.Host.Info().Process, syscall.SIGKILL) })
		}
		err = r.Device.Allreduce(ctx, adapter.Buffer{Pointer: p, Len: 1 << 18, Type: communicator.Int64}, communicator.Max, adapter.DefaultStream)
	}
	if r.Host.Rank() == 2 {
		return Expect(err, communicator.ErrPluginDied, "rank 2")
	}
	if cause, ok := errors.AsType[*communicator.Error](err); !ok || cause.Rank != 2 {
		return fmt.Errorf("want rank 2 at fault, got: %w", err)
	}
	return Expect(err, communicator.ErrPeerLost, "rank 2")
}

func abort(ctx context.Context, r Rank) error {
	if r.Host.Rank() == 1 {
		settle()
		r.Host.Abort(errors.New("the disk is full"))
	}
	return Expect(r.Check(ctx, Sum(1<<16)), communicator.ErrAborted, "rank 1", "the disk is full")
}

func closeWhileWaiting(ctx context.Context, r Rank) error {
	if r.Host.Rank() == 1 {
		_, err := communicator.Receive[byte](ctx, r.Host, nil, 0, 0)
		return Expect(err, communicator.ErrPeerLeft, "rank 0")
	}
	closed := make(chan struct{})
	go func() {
		settle()
		_ = r.Host.Close() // it may report the call that it cut short
		close(closed)
	}()
	waiting := r.Check(ctx, Sum(8))
	<-closed
	return errors.Join(Expect(waiting, communicator.ErrClosed), Expect(r.Check(ctx, Sum(8)), communicator.ErrClosed))
}
