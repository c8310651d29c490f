package agent

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAJobIsAbandonedOnlyWhenItsLastWatcherHasLongGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var abandoned atomic.Bool
		w := newWatchers(time.Minute, func() { abandoned.Store(true) })
		w.join()
		w.join() // after a cut, the new session may come before the old one has ended
		w.leave()
		time.Sleep(time.Hour)
		w.leave()
		time.Sleep(59 * time.Second)
		if abandoned.Load() {
			t.Error("it was abandoned early")
		}
		time.Sleep(2 * time.Second)
		if !abandoned.Load() {
			t.Error("it was not abandoned")
		}
	})
}
