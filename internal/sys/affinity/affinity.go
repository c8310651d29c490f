// Package affinity starts libraries on a chosen CPU core. The threads that they
// start meanwhile inherit that core, and so stay off the trainer's.
package affinity

import "runtime"

// Anywhere is the core that leaves the thread where it is.
const Anywhere = -1

// Run calls f on this thread, moved to core until f returns.
func Run(core int, f func() error) error {
	if core == Anywhere {
		return f()
	}
	runtime.LockOSThread()
	restore, err := move(core)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		// A thread that cannot move back stays locked, and so runs nothing else.
		if restore() == nil {
			runtime.UnlockOSThread()
		}
	}()
	return f()
}
