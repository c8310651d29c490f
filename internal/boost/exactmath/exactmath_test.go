package exactmath

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestExpAndLogAreCloseToTheTrueValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		x := (random.Float64() - 0.5) * math.Pow(10, 3.1-8*random.Float64())
		if got, want := Exp(x), math.Exp(x); math.Abs(got-want) > 1e-10*want {
			t.Fatalf("Exp(%v) = %v, want %v", x, got, want)
		}
		y := 1 + math.Exp(x/20)
		if got, want := Log(y), math.Log(y); math.Abs(got-want) > 1e-10*want {
			t.Fatalf("Log(%v) = %v, want %v", y, got, want)
		}
		if got := Log(math.Exp(x)); math.Abs(got-x) > 1e-12 {
			t.Fatalf("Log(exp(%v)) = %v", x, got)
		}
	}
	if Exp(0) != 1 || Log(1) != 0 || Exp(-1e9) <= 0 || math.IsInf(Exp(1e9), 0) {
		t.Error("wrong at 0, 1 or beyond the range")
	}
}
