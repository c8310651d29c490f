package zcdp

import (
	"math"
	"testing"

	"pgregory.net/rapid"
)

func TestRhoIsTheMostThatKeepsTheGuarantee(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		epsilon := rapid.Float64Range(MinEpsilon, MaxEpsilon).Draw(t, "epsilon")
		delta := math.Pow(10, rapid.Float64Range(-15, -2).Draw(t, "log delta"))
		rho := Rho(epsilon, delta)
		if Epsilon(rho, delta) > epsilon || Epsilon(rho*1.00001, delta) <= epsilon {
			t.Fatalf("rho %v gives epsilon %v", rho, Epsilon(rho, delta))
		}
		// Bun and Steinke's simpler conversion is never tighter.
		if simple := rho + 2*math.Sqrt(-rho*math.Log(delta)); simple < epsilon {
			t.Fatalf("rho %v gives epsilon %v by the simple bound", rho, simple)
		}
	})
}

func TestCheckRefusesWhatIsOutOfRange(t *testing.T) {
	for _, c := range [][2]float64{{0, 1e-5}, {-1, 1e-5}, {math.NaN(), 1e-5}, {math.Inf(1), 1e-5}, {1, 0}, {1, 1}, {1, math.NaN()}} {
		if Check(c[0], c[1]) == nil {
			t.Errorf("epsilon %v and delta %v pass", c[0], c[1])
		}
	}
	if err := Check(1, DefaultDelta); err != nil {
		t.Error(err)
	}
}
