package engine

import (
	"slices"
	"time"
)

// The values that the tuner chooses from.
var (
	thresholds = [...]int{64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20}
	cycleTimes = [...]time.Duration{250 * time.Microsecond, time.Millisecond, 4 * time.Millisecond, 16 * time.Millisecond, 64 * time.Millisecond}
)

const (
	// A sample lasts at least this many cycles and this much work, after one cycle to settle in.
	sampleCycles, sampleTime = 3, 10 * time.Millisecond
	// A trial compares a candidate with the best so far in up to this many pairs of samples.
	trialPairs = 5
	// Ratios of the candidate's throughput to the best's.
	better, worse, hopeless = 1.03, 0.9, 0.6
	// restSamples pass before the search starts again, in case the work has changed.
	restSamples = 1000
)

// setting is an index into thresholds, one into cycleTimes, and 1 while the search goes on.
type setting [3]byte

const searching = 2

// move is one step along an axis of the setting.
type move struct{ axis, step int }

// tuner climbs the grid one axis and direction at a time. It goes on across level
// ground, and turns at a drop. Samples of the best setting and of the candidate
// alternate, so that a drift in the work or the machine favours neither.
type tuner struct {
	options         Options
	best, candidate setting
	moves           []move // those left to try, the current one first
	trying          bool   // this sample is of the candidate
	rested          int

	cycles, bytes int
	spent         time.Duration
	baseline      float64 // the best's throughput in this pair
	ratios        []float64
}

// newTuner starts where little can go wrong: buffers that hold most steps whole,
// and a wait that is short beside one round trip.
func newTuner(o Options, roundTrip time.Duration) *tuner {
	t := &tuner{options: o, best: setting{3, 1}}
	for i, d := range cycleTimes {
		if d <= roundTrip/2 {
			t.best[1] = max(t.best[1], byte(i))
		}
	}
	t.restart()
	return t
}

func (t *tuner) restart() {
	if t.options.CycleTime == 0 {
		t.moves = append(t.moves, move{1, +1}, move{1, -1})
	}
	if t.options.FusionThreshold == 0 {
		t.moves = append(t.moves, move{0, -1}, move{0, +1})
	}
	t.rested, t.candidate = 0, t.best
	t.advance()
}

// advance steps the candidate, taking the next move at the grid's edge.
func (t *tuner) advance() {
	for ; len(t.moves) > 0; t.moves, t.candidate = t.moves[1:], t.best {
		m := t.moves[0]
		if next := int(t.candidate[m.axis]) + m.step; next >= 0 && next < [...]int{len(thresholds), len(cycleTimes)}[m.axis] {
			t.candidate[m.axis] = byte(next)
			return
		}
	}
}

// proposal is what rank 0 wants the next cycle to use.
func (t *tuner) proposal() setting {
	s := t.best
	if t.trying {
		s = t.candidate
	}
	if len(t.moves) > 0 {
		s[searching] = 1
	}
	return s
}

// apply puts rank 0's setting into stats, apart from the values that the user
// fixed. It returns false if s is not on the grid.
func (t *tuner) apply(s setting, stats *Stats) bool {
	if int(s[0]) >= len(thresholds) || int(s[1]) >= len(cycleTimes) {
		return false
	}
	stats.FusionThreshold, stats.CycleTime, stats.Tuning = thresholds[s[0]], cycleTimes[s[1]], s[searching] != 0
	if fixed := t.options.FusionThreshold; fixed != 0 {
		stats.FusionThreshold = max(fixed, 0)
	}
	if fixed := t.options.CycleTime; fixed != 0 {
		stats.CycleTime = max(fixed, 0)
	}
	return true
}

// observe takes a cycle's bytes, and its time from when the engine first had work.
func (t *tuner) observe(bytes int, spent time.Duration) {
	// The first cycle still gathered its operations under the setting before.
	t.cycles++
	if t.cycles == 1 {
		return
	}
	t.bytes, t.spent = t.bytes+bytes, t.spent+spent
	if t.cycles > sampleCycles && t.spent >= sampleTime {
		throughput := float64(t.bytes) / t.spent.Seconds()
		t.cycles, t.bytes, t.spent = 0, 0, 0
		t.sample(throughput)
	}
}

func (t *tuner) sample(throughput float64) {
	if len(t.moves) == 0 {
		t.rested++
		if t.rested == restSamples {
			t.restart()
		}
		return
	}
	t.trying = !t.trying
	if t.trying {
		t.baseline = throughput
		return
	}
	t.ratios = append(t.ratios, throughput/t.baseline)
	slices.Sort(t.ratios)
	n := len(t.ratios)
	if n < trialPairs && (n < 2 || t.ratios[n-1] > hopeless) {
		return
	}
	// One pair in the trial may go against a change.
	median, doubtful := t.ratios[n/2], t.ratios[1]
	switch t.ratios = t.ratios[:0]; {
	case median > better && doubtful > 1:
		t.best = t.candidate
	case median < worse:
		t.moves, t.candidate = t.moves[1:], t.best
	}
	t.advance()
}
