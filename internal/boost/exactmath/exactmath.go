// Package exactmath is arithmetic that gives the same bits on every CPU and in any order:
// sums, the scales that turn quantities into integers, an exponential and a logarithm.
//
// The last two of package math do not: they use assembly and fused multiply-add where they can. Here every
// product is converted to float64, which the language defines as rounding it, so nothing is fused.
// Both are within 1e-10 of the true value, relatively, which is ample for float32 models.
package exactmath

import "math"

const steps = 64 // table entries for each power of two

var (
	powers   [steps]float64 // 2^(i/steps)
	logs     [steps]float64 // log(1 + i/steps)
	inverses [steps]float64 // 1 / (1 + i/steps)
)

func init() {
	for i := range steps {
		x, term := float64(float64(i)*(math.Ln2/steps)), 1.0
		for n := 1.0; n < 24; n++ {
			powers[i] += term
			term = float64(term*x) / n
		}
		s := float64(i) / float64(2*steps+i) // log((1+s)/(1-s)) = 2 (s + s^3/3 + ...)
		term = s
		for n := 1.0; n < 40; n += 2 {
			logs[i] += (term + term) / n
			term = float64(term * float64(s*s))
		}
		inverses[i] = steps / float64(steps+i)
	}
}

// Exp returns e^x, with x held between -700 and 700.
func Exp(x float64) float64 {
	if x < -700 {
		x = -700
	} else if x > 700 {
		x = 700
	}
	const shifter = 3 << 51 // adding it rounds to a whole number, which lands in the low bits
	z := float64(x*(steps/math.Ln2)) + shifter
	k := int64(int32(math.Float64bits(z)))
	r := x - float64((z-shifter)*(math.Ln2/steps))
	series := (1 + r) + float64(float64(r*r)*(0.5+float64(r*(1.0/6))))
	return float64(series * math.Float64frombits(math.Float64bits(powers[k&(steps-1)])+uint64(k>>6)<<52))
}

// Log returns the natural logarithm of a positive, normal number. Just below 1, its error is absolute.
func Log(x float64) float64 {
	b := math.Float64bits(x)
	i := b >> 46 & (steps - 1)
	r := float64(math.Float64frombits(b&(1<<52-1)|1023<<52)*inverses[i]) - 1
	r2 := float64(r * r)
	tail := (float64(r*(1.0/3)) - 0.5) + float64(r2*((float64(r*0.2)-0.25)-float64(r2*(1.0/6))))
	return (float64(float64(int64(b>>52)-1023)*math.Ln2) + logs[i]) + (r + float64(r2*tail))
}
