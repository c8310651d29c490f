// Package spin waits for another process without sleeping, since waking costs
// more than a small call. It yields between looks, because there may be more
// processes than cores.
package spin

import "time"

// A yield to a program that computes loses a whole time slice, where a sleeper
// would have been woken at once. So a Poller that often loses one takes a rest.
const (
	lostSlice = 1500 * time.Microsecond
	penalty   = 4 // for a wait that lost a slice; any other wait takes 1 off
	tooMany   = 3 * penalty
	rest      = 100 * time.Millisecond
)

// Poller is one goroutine's way to wait. The zero value is ready for use.
type Poller struct {
	// Eager is how long to look before the first yield. It suits a wait for a
	// process on another core: a yield to one on this core takes microseconds.
	Eager time.Duration

	score     int
	restUntil time.Duration
}

var start = time.Now()

func now() time.Duration { return time.Since(start) }

// Until yields up to the given number of times, and reports whether ready came
// true meanwhile. If not, the caller should sleep.
func (p *Poller) Until(yields int, ready func() bool) bool {
	if ready() {
		return true
	}
	before := now()
	if before < p.restUntil {
		return false
	}
	for end := before + p.Eager; before < end; before = now() {
		if ready() {
			return true
		}
	}
	done := false
	for ; yields > 0 && !done; yields-- {
		yield()
		after := now()
		done = ready()
		if after-before > lostSlice {
			p.score += penalty
			if p.score >= tooMany {
				p.score, p.restUntil = tooMany-penalty, after+rest
			}
			return done
		}
		before = after
	}
	p.score = max(p.score-1, 0)
	return done
}
