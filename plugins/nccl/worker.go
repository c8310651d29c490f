package nccl

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/affinity"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/gpu/remote"
)

// worker makes every CUDA and NCCL call on one thread: NCCL keeps state for each
// thread, and allows no two calls at once on a device, not even an abort. Its
// callers never wait on C, and so can give up when NCCL hangs.
type worker struct {
	nccl *library
	core int

	tasks   chan func()
	life    context.Context
	end     context.CancelFunc
	stopped chan struct{}
	err     error // from stopping; set before stopped closes

	patience sync.Once // spent by the first stop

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

// stop aborts NCCL and gives everything back, and reports whether that is done.
// Only the first call has a limit of its own: the others wait for that one.
func (w *worker) stop(limit time.Duration) bool {
	w.end()
	w.patience.Do(func() {
		select {
		case <-w.stopped:
		case <-time.After(limit):
		}
	})
	select {
	case <-w.stopped:
		return true
	default:
		return false
	}
}

func (w *worker) release() (err error) {
	if w.device == nil {
		return nil
	}
	for id := range w.cliques {
		err = errors.Join(err, w.closeClique(id))
	}
	for _, m := range w.mappings {
		err = errors.Join(err, m.unmap())
	}
	return errors.Join(err, w.device.Close())
}

// choose finds the trainer's GPU, whose ordinal may differ in this process.
func (w *worker) choose(gpus []gpu.Info, uuid string) error {
	if w.ordinal = slices.IndexFunc(gpus, func(g gpu.Info) bool { return g.UUID == uuid }); w.ordinal < 0 {
		return fmt.Errorf("the nccl plugin cannot see the trainer's %s; set CUDA_VISIBLE_DEVICES before the program starts", uuid)
	}
	return nil
}

// starting runs something that starts threads, on the chosen core and in the GPU's context.
func (w *worker) starting(f func() error) error {
	if w.ordinal < 0 {
		return errMalformed
	}
	return affinity.Run(w.core, func() (err error) {
		if w.device == nil {
			if w.device, err = gpu.CUDA.Open(w.ordinal); err != nil {
				return err
			}
		}
		return w.device.Within(f)
	})
}

func (w *worker) newID(id *uniqueID) error {
	return w.starting(func() error { return w.nccl.check(w.nccl.getUniqueID(id), "make an id") })
}

func (w *worker) openClique(o *remote.Open, ids []uniqueID) error {
	return w.starting(func() error {
		c := &clique{nccl: w.nccl, device: w.device, rank: o.Rank, size: len(o.Devices)}
		w.cliques[o.Clique] = c
		return c.open(ids)
	})
}

func (w *worker) closeClique(id uint64) error {
	c := w.cliques[id]
	if c == nil {
		return nil
	}
	delete(w.cliques, id)
	return w.device.Within(c.close)
}

func (w *worker) run(ctx context.Context, r *remote.Run) error {
	c := w.cliques[r.Clique]
	if c == nil || r.Call.Check(c.size) != nil || !remote.Supports(&r.Call) {
		return errMalformed
	}
	at, err := w.locate(r)
	if err != nil {
		return err
	}
	return w.device.Within(func() error { return c.run(ctx, &r.Call, at) })
}

// locate brings the mappings up to date, and returns the call's address in this process.
func (w *worker) locate(r *remote.Run) (adapter.Pointer, error) {
	for _, id := range r.Forget {
		if m, ok := w.mappings[id]; ok {
			delete(w.mappings, id)
			if err := m.unmap(); err != nil {
				return 0, err
			}
		}
	}
	m, ok := w.mappings[r.Memory]
	if r.Memory != 0 && !ok {
		if r.Handle == nil {
			return 0, errMalformed
		}
		var err error
		if m.base, m.unmap, err = w.device.Import(*r.Handle); err != nil {
			return 0, err
		}
		w.mappings[r.Memory] = m
	}
	return m.base + r.At, nil
}
