package wait

import (
	"context"
	"testing"
	"time"
)

// unfired is a context whose timer has not run yet.
type unfired struct {
	context.Context
	deadline time.Time
}

func (c unfired) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAContextHasEndedOnceItsDeadlineHasPassed(t *testing.T) {
	live := context.Background()
	cancelled, cancel := context.WithCancel(live)
	cancel()
	for ctx, want := range map[context.Context]bool{
		live:                                     false,
		cancelled:                                true,
		unfired{live, time.Now().Add(time.Hour)}: false,
		unfired{live, time.Now()}:                true,
	} {
		if got := Ended(ctx); got != want {
			t.Errorf("%v: got %v", ctx, got)
		}
	}
}
