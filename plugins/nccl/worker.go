package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/gpu/ncclclient"
	"github.com/fedcomm/fedcomm/internal/sys/affinity"
)

// worker makes the CUDA and NCCL calls on one thread: NCCL keeps state for each
// thread, and allows no two calls at once on a device. Its callers never wait on C,
// and so can give up when NCCL hangs.
type worker struct {
	nccl *library
	core int

	tasks   chan func()
	life    context.Context
	end     context.CancelFunc
	stopped chan struct{}
	err     error // from stopping; set before stopped closes

	quiet     context.Context // ends once NCCL can write to no buffer any more
	markQuiet context.CancelFunc

	// These belong to the thread.
	ordinal  int
	device   gpu.Device // opened on first use, since a context takes memory
	cliques  map[uint64]*clique
	mappings map[uint64]mapping
}

// mapping is one of the trainer's allocations, as this process sees it.
type mapping struct {
	base  adapter.Pointer
	unmap func() error
}

func newWorker(nccl *library, core int) *worker {
	w := &worker{
		nccl: nccl, core: core, tasks: make(chan func()), stopped: make(chan struct{}),
		ordinal: -1, cliques: map[uint64]*clique{}, mappings: map[uint64]mapping{},
	}
	w.life, w.end = context.WithCancel(context.Background())
	w.quiet, w.markQuiet = context.WithCancel(context.Background())
	go func() {
		runtime.LockOSThread() // for good, so that NCCL's state ends with the thread
		defer close(w.stopped)
		for {
			select {
			case task := <-w.tasks:
				task()
			case <-w.life.Done():
				w.err = w.release()
				return
			}
		}
	}()
	return w
}

var errStopped = communicator.Errorf(communicator.ErrAborted, communicator.NoRank, "NCCL was stopped by an earlier failure; see that, and start the job again")

// do runs task on the thread. If ctx ends first, the task may still be running.
func (w *worker) do(ctx context.Context, task func(ctx context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.life, func() { cancel(errStopped) })()
	done := make(chan error, 1)
	select {
	case w.tasks <- func() { done <- task(ctx) }:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// stop aborts NCCL, and reports whether it gets as far as until within the limit.
func (w *worker) stop(until <-chan struct{}, limit time.Duration) bool {
	w.end()
	select {
	case <-until:
		return true
	case <-time.After(limit):
		return false
	}
}

func (w *worker) release() error {
	err := closeCliques(w.markQuiet, slices.SortedFunc(maps.Values(w.cliques), closingOrder)...)
	if w.device == nil {
		return nil
	}
	for _, m := range w.mappings {
		err = errors.Join(err, m.unmap())
	}
	return errors.Join(err, w.device.Close())
}

// closingOrder is the order that [closeCliques] needs.
func closingOrder(a, b *clique) int {
	return cmp.Or(cmp.Compare(b.phase, a.phase), cmp.Compare(a.id, b.id))
}

// choose finds the trainer's GPU, whose ordinal may differ in this process.
func (w *worker) choose(gpus []gpu.Info, uuid string) error {
	w.ordinal = slices.IndexFunc(gpus, func(g gpu.Info) bool { return g.UUID == uuid })
	if w.ordinal < 0 {
		return fmt.Errorf("the nccl plugin cannot see the trainer's %s; set CUDA_VISIBLE_DEVICES before the program starts", uuid)
	}
	return nil
}

// prepare opens the GPU, and maps the trainer's staging buffer.
func (w *worker) prepare(staging ncclclient.Memory) error {
	if w.ordinal < 0 || w.device != nil {
		return errMalformed
	}
	err := affinity.Run(w.core, func() (err error) {
		w.device, err = gpu.CUDA.Open(w.ordinal)
		return err
	})
	if err != nil {
		return fmt.Errorf("the nccl plugin needs a CUDA context beside the trainer's, and %w, or else set COMMUNICATOR_IN_PROCESS=on to share the trainer's", err)
	}
	_, err = w.locate(staging)
	return err
}

func (w *worker) newID(id *uniqueID) error {
	if w.device == nil {
		return errMalformed
	}
	// NCCL starts a thread for each id.
	return affinity.Run(w.core, func() error {
		return w.device.Within(func() error { return w.nccl.check(w.nccl.getUniqueID(id), "make an id") })
	})
}

func (w *worker) openClique(ctx context.Context, o *ncclclient.Open, ids []uniqueID) error {
	if w.device == nil {
		return errMalformed
	}
	c := &clique{nccl: w.nccl, id: o.Clique, rank: o.Rank, size: len(o.Devices)}
	if err := c.start(ctx, w.ordinal, w.core, ids); err != nil {
		return err
	}
	w.cliques[c.id] = c
	return nil
}

func (w *worker) closeClique(id uint64) error {
	c := w.cliques[id]
	if c == nil {
		return nil
	}
	delete(w.cliques, id)
	return closeCliques(func() {}, c)
}

func (w *worker) run(ctx context.Context, r *ncclclient.Run) error {
	c := w.cliques[r.Clique]
	if c == nil || r.Call.Check(c.size) != nil || !ncclclient.Supports(&r.Call) {
		return errMalformed
	}
	base, err := w.locate(r.Memory)
	if err != nil {
		return err
	}
	return w.device.Within(func() error { return c.run(ctx, &r.Call, base+r.At) })
}

// locate brings the mappings up to date, and returns an allocation's address in this process.
func (w *worker) locate(memory ncclclient.Memory) (adapter.Pointer, error) {
	for _, id := range memory.Forget {
		if m, ok := w.mappings[id]; ok {
			delete(w.mappings, id)
			if err := m.unmap(); err != nil {
				return 0, err
			}
		}
	}
	m, ok := w.mappings[memory.ID]
	if memory.ID == 0 || ok {
		return m.base, nil
	}
	if memory.Handle == nil {
		return 0, errMalformed
	}
	base, unmap, err := w.device.Import(*memory.Handle)
	if err != nil {
		return 0, err
	}
	w.mappings[memory.ID] = mapping{base, unmap}
	return base, nil
}
