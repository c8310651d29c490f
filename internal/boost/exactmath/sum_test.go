package exactmath

import (
	"math"
	"math/big"
	"testing"

	"pgregory.net/rapid"
)

func TestAnExactSumKeepsSmallValuesBesideHugeOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sum Sum
		exact := new(big.Float).SetPrec(400)
		for _, v := range rapid.SliceOf(rapid.Float32Range(0, 1e6)).Draw(t, "values") {
			sum.Add(1e200)
			sum.Add(float64(v))
			sum.Add(-1e200)
			exact.Add(exact, big.NewFloat(float64(v)))
		}
		if want, _ := exact.Float64(); math.Abs(sum.Value()-want) > 1e-15*want {
			t.Fatalf("got %v, want %v", sum.Value(), want)
		}
	})
}
