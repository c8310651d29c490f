package engine

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// tuned drives a tuner with cycles whose time grows by 25% a step away from the peak.
func tuned(t *testing.T, o Options, peak setting, seed uint64) (stats Stats, steps float64) {
	tuner, r := newTuner(o, 0), rand.New(rand.NewPCG(seed, 0))
	for range 5000 {
		s := tuner.proposal()
		if !tuner.apply(s, &stats) {
			t.Fatalf("%v is off the grid", s)
		}
		if o.FusionThreshold != 0 && stats.FusionThreshold != o.FusionThreshold || o.CycleTime != 0 && stats.CycleTime != o.CycleTime {
			t.Fatalf("%+v became %+v", o, stats)
		}
		steps = math.Abs(float64(s[0])-float64(peak[0])) + math.Abs(float64(s[1])-float64(peak[1]))
		if !stats.Tuning {
			return stats, steps
		}
		tuner.observe(1<<20, time.Duration(float64(time.Millisecond)*math.Pow(1.25, steps)*(1+0.3*r.Float64())))
	}
	t.Fatal("the search never ended")
	return stats, 0
}

func TestTheTunerFindsAnyPeakThroughNoise(t *testing.T) {
	for i := range len(thresholds) * len(cycleTimes) {
		peak := setting{byte(i % len(thresholds)), byte(i / len(thresholds))}
		if stats, steps := tuned(t, Options{}, peak, uint64(i)); steps != 0 {
			t.Errorf("the peak is at %v, but the search ended with %+v", peak, stats)
		}
	}
}

func TestValuesThatTheUserSetStayFixed(t *testing.T) {
	if stats, _ := tuned(t, Options{FusionThreshold: 12345}, setting{0, 3}, 1); stats.CycleTime != cycleTimes[3] {
		t.Errorf("the cycle time was not tuned: %+v", stats)
	}
	if stats, _ := tuned(t, Options{CycleTime: 7 * time.Millisecond}, setting{0, 3}, 1); stats.FusionThreshold != thresholds[0] {
		t.Errorf("the threshold was not tuned: %+v", stats)
	}
}
