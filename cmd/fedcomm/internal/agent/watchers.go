package agent

import (
	"sync"
	"time"
)

// watchers counts the submitter's sessions that wait for a running job.
type watchers struct {
	mu       sync.Mutex
	count    int
	patience time.Duration
	timer    *time.Timer // runs while there is none
}

// newWatchers calls abandoned once there has been none for as long as patience.
func newWatchers(patience time.Duration, abandoned func()) *watchers {
	return &watchers{patience: patience, timer: time.AfterFunc(patience, abandoned)}
}

func (w *watchers) join() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count++
	w.timer.Stop()
}

func (w *watchers) leave() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count--
	if w.count == 0 {
		w.timer.Reset(w.patience)
	}
}
