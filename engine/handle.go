package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/collective/timeline"
)

const (
	maxName = 200
	// maxOutstanding also bounds what another rank's report can make this one allocate.
	maxOutstanding = 1 << 20
)

// Handle is an operation that was started. Its buffer belongs to the engine until
// it is done, and is undefined if it failed while it ran.
type Handle struct {
	request
	buf  []byte
	done chan struct{}
	err  error

	span, waiting *timeline.Span
	since         time.Time // when the loop first saw it
	taken         bool      // it is in the running cycle's plan
}

// Done is closed once the operation has completed or failed.
func (h *Handle) Done() <-chan struct{} { return h.done }

// Wait returns the operation's outcome. If ctx ends first it returns the cause,
// and the operation goes on: wait again, or close the engine, before using the buffer.
func (h *Handle) Wait(ctx context.Context) error {
	select {
	case <-h.done:
		return h.err
	default:
	}
	select {
	case <-h.done:
		return h.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (h *Handle) finish(err error) *Handle {
	h.waiting.End(nil)
	h.span.End(err)
	h.err, h.buf = err, nil
	close(h.done)
	return h
}

// Allreduce starts [communicator.Allreduce] under a name.
func Allreduce[T communicator.Element](e *Engine, name string, buf []T, op communicator.Operator) *Handle {
	return e.Start(name, communicator.Call{Kind: communicator.KindAllreduce, Type: communicator.TypeOf[T](), Operator: op}, reduce.Bytes(buf))
}

// Allgather starts [communicator.Allgather] under a name: buf holds one equal
// block for each rank, of which this rank has filled its own.
func Allgather[T communicator.Element](e *Engine, name string, buf []T) *Handle {
	return e.Start(name, communicator.Call{Kind: communicator.KindAllgather, Type: communicator.TypeOf[T]()}, reduce.Bytes(buf))
}

// Broadcast starts [communicator.Broadcast] under a name.
func Broadcast[T communicator.Element](e *Engine, name string, buf []T, root int) *Handle {
	return e.Start(name, communicator.Call{Kind: communicator.KindBroadcast, Type: communicator.TypeOf[T](), Root: root}, reduce.Bytes(buf))
}

// Start starts an allreduce, allgather or broadcast on the bytes of buf, for
// programs that learn the type only at run time. It reads the call's Kind, Type,
// Operator and Root. A name has 1 to 200 bytes, and is free again once its
// operation is done. Start never blocks, and any error comes through the handle.
func (e *Engine) Start(name string, call communicator.Call, buf []byte) *Handle {
	h := &Handle{request: request{name, shapeOf(call, len(buf))}, buf: buf, done: make(chan struct{})}
	if name == "" || len(name) > maxName {
		return h.finish(communicator.Invalidf("an operation's name has %d bytes; give it 1 to %d", len(name), maxName))
	}
	if err := e.enqueue(h); err != nil {
		return h.finish(fmt.Errorf("operation %q: %w", name, err))
	}
	return h
}

func (e *Engine) enqueue(h *Handle) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.refusal(); err != nil {
		return err
	}
	if e.names[h.name] != nil {
		return communicator.Invalidf("that name is still outstanding on this rank; wait for its handle first, or choose another name")
	}
	if len(e.names) == maxOutstanding {
		return communicator.Invalidf("%d operations are outstanding on this rank, which is the limit; wait for some before starting more", maxOutstanding)
	}
	if e.trace != nil {
		h.span = e.trace.Span(h.name, timeline.Arg{Name: "bytes", Value: h.bytes})
		h.waiting = h.span.Inside("wait for all ranks")
	}
	e.names[h.name], e.queue = h, append(e.queue, h)
	e.peak = max(e.peak, len(e.names))
	if len(e.queue) == 1 || len(e.names) == e.expected {
		e.signal()
	}
	return nil
}

// refusal says why nothing can start now. The caller holds mu.
func (e *Engine) refusal() error {
	switch {
	case e.closing:
		return errClosed
	case e.ended != nil:
		return e.ended
	case e.join != nil:
		return communicator.Invalidf("this rank has joined; wait for the join's handle before starting more")
	}
	return nil
}

// Join tells the others that this rank has run out of data, so that they no longer
// wait for it. It then adds zeros to their sums, leaves other reductions
// unchanged, and gives an allgather a block of zeros. A broadcast from it fails.
// The handle is done once all ranks have joined, and the engine then works as before.
func (e *Engine) Join() *Handle {
	h := &Handle{done: make(chan struct{})}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.refusal(); err != nil {
		return h.finish(fmt.Errorf("join: %w", err))
	}
	e.join, h.span = h, e.trace.Span("join")
	e.signal()
	return h
}

// complete frees the names of a call's operations, and then wakes their waiters.
func (e *Engine) complete(operations []operation, err error) {
	e.mu.Lock()
	for _, op := range operations {
		if op.handle != nil {
			delete(e.names, op.name)
		}
	}
	if err == nil {
		e.stats.Operations += len(operations)
		e.stats.Calls++
	}
	e.mu.Unlock()
	for _, op := range operations {
		if op.handle != nil {
			op.handle.finish(err)
		}
	}
}
