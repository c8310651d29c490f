// Package poll waits for a device, which can be asked but cannot be waited for
// under a context.
package poll

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	spin         = 100 * time.Microsecond
	longestSleep = 2 * time.Millisecond
)

// Until asks done until it says yes or fails, or ctx ends. Each sleep is a small
// share of the wait so far, so that short waits stay exact and long ones cheap.
func Until(ctx context.Context, done func() (bool, error)) error {
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if waited := time.Since(start); waited < spin {
			runtime.Gosched()
		} else {
			// An idle Go program rounds time.Sleep up to a millisecond.
			pause := unix.NsecToTimeval(int64(min(waited/32, longestSleep)))
			_, _ = unix.Select(0, nil, nil, nil, &pause) // a signal only shortens the pause
		}
	}
}
