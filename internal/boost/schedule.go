package boost

import "github.com/fedcomm/fedcomm/internal/boost/params"

// A schedule says in which round trip each round of a pipeline starts. It counts trips and reads no clock.
// A round sends one level in each trip and then its leaves' sums, and is finished in the trip after that.
type schedule struct {
	depth int
	gap   int // trips between the starts of rounds, but for the first ones
}

// slowStart spaces out the first rounds, whose large steps would overshoot if many were taken at once.
var slowStart = []struct{ rounds, gap int }{{10, 3}, {20, 2}}

const (
	// fastRate is the highest learning rate at which a pipeline ever leaves its first gap.
	fastRate = 0.3
	// maxAhead is the most unfinished rounds that a new one builds on.
	maxAhead = 6
)

func newSchedule(p params.Params) schedule {
	s := schedule{depth: p.MaxDepth, gap: (p.MaxDepth + maxAhead - 1) / maxAhead}
	if p.LearningRate > fastRate {
		s.gap = max(s.gap, slowStart[0].gap)
	}
	return s
}

func (s schedule) start(round int) (trip int) {
	for _, stage := range slowStart {
		rounds := min(round, stage.rounds)
		trip += rounds * max(stage.gap, s.gap)
		round -= rounds
	}
	return trip + round*s.gap
}

// inFlight is the most rounds that are unfinished at once.
func (s schedule) inFlight() int { return s.depth/s.gap + 1 }
