package spin

import "time"

// Home keeps a rank's work on one core, on a host that has too few for a trainer
// and a plugin each. The kernel is slow to spread processes that poll: it can
// leave all of them on one core, or two plugins on one and their trainers on
// another. Unlike binding, going home leaves the thread and its children free.
// The zero value goes nowhere.
type Home struct {
	core     int32 // plus 1
	nextMove time.Duration
}

// Homed is a group whose calls run best on one core.
type Homed interface {
	// Core returns that core's number, or -1 for none.
	Core() int32
}

// HomeAt returns the Home on a core, or none for -1.
func HomeAt(core int32) Home { return Home{core: core + 1} }

// Choose returns the core for one of a host's ranks, or -1 if there is no need.
// Ranks that cannot share the cores evenly get none: the fullest core would set the pace.
func Choose(localRank, localSize int) int32 {
	cores := allowedCores()
	if len(cores) < 2 || len(cores) >= 2*localSize || localSize > len(cores) && localSize%len(cores) != 0 {
		return -1
	}
	return cores[localRank%len(cores)]
}

// Go moves the calling thread home, unless moving has been costly of late.
func (h *Home) Go() {
	const restPerCost = 20
	if h.core <= 0 || core() == h.core-1 {
		return
	}
	if before := now(); before >= h.nextMove {
		moveTo(h.core - 1)
		h.nextMove = before + restPerCost*(now()-before)
	}
}
