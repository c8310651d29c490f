package tcp

import (
	"context"
	"sync"
)

// tasks are a backend's goroutines. Their context ends last of all, and takes
// every connection with it.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // keeps one from starting once stop waits
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs f in a goroutine, unless the tasks have been stopped.
func (t *tasks) start(f func()) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(f)
	return true
}

// stop ends the context, and waits for the goroutines.
func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}
