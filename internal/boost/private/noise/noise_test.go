package noise

import (
	"math"
	"math/rand/v2"
	"testing"
)

// excess is the chi-squared statistic of draws against the discrete Gaussian, in deviations above its mean.
// Cells hold one value each for a small σ, and span σ/8 for a large one. Those at the ends take the tails.
func excess(draw func() int64, sigma int64, draws int) float64 {
	width := max(sigma/8, 1)
	reach := 7 * sigma / 2 / width
	cell := func(x int64) int64 {
		return min(max(int64(math.Floor(float64(x)/float64(width))), -reach), reach) + reach
	}
	expected, seen, total := make([]float64, 2*reach+1), make([]float64, 2*reach+1), 0.0
	step := max(width/1024, 1)
	for x := -10*sigma + step/2; x <= 10*sigma; x += step {
		weight := math.Exp(-math.Pow(float64(x)/float64(sigma), 2) / 2)
		expected[cell(x)] += weight
		total += weight
	}
	for range draws {
		seen[cell(draw())]++
	}
	var statistic float64
	for i, weight := range expected {
		want := weight / total * float64(draws)
		statistic += (seen[i] - want) * (seen[i] - want) / want
	}
	freedom := float64(2 * reach)
	return (statistic - freedom) / math.Sqrt(2*freedom)
}

func TestTheDistributionIsTheDiscreteGaussian(t *testing.T) {
	s := Sampler{rand.New(rand.NewPCG(1, 2))}
	for _, sigma := range []int64{1, 2, 7, 100, 1 << 20, 1 << 48} {
		if z := excess(func() int64 { return s.Gaussian(sigma) }, sigma, 200_000); z > 4 {
			t.Errorf("with sigma %d, chi-squared is %.1f deviations too high", sigma, z)
		}
	}
}

func TestTheDistributionTestNoticesNearMisses(t *testing.T) {
	s := Sampler{rand.New(rand.NewPCG(1, 2))}
	if z := excess(func() int64 { return int64(math.Round(s.random.NormFloat64())) }, 1, 200_000); z < 10 {
		t.Errorf("a rounded Gaussian is only %.1f deviations off", z)
	}
	if z := excess(func() int64 { return s.Gaussian(98) }, 100, 200_000); z < 10 {
		t.Errorf("2%% less noise is only %.1f deviations off", z)
	}
}

func TestTheSystemsBitsGiveThatDistributionAndNeverRepeat(t *testing.T) {
	s, other := New(), New()
	if s.Gaussian(1<<48) == other.Gaussian(1<<48) {
		t.Error("two samplers start alike")
	}
	// Right code passes this limit but once in a billion runs.
	if z := excess(func() int64 { return s.Gaussian(100) }, 100, 200_000); z > 9 {
		t.Errorf("chi-squared is %.1f deviations too high", z)
	}
}
