package exactmath

import "math"

// Magnitudes counts values by their power of two. Cell 0 takes zero and what is as good as zero.
type Magnitudes [512]int64

const smallestMagnitude = -250

// Add counts a value.
func (m *Magnitudes) Add(v float64) {
	m[min(max(int(math.Float64bits(v)>>52&0x7ff)-1023-smallestMagnitude, 0), len(m)-1)]++
}

// Bound returns an exponent e such that every value is below 2^e.
func (m *Magnitudes) Bound() int {
	top := len(m) - 1
	for top > 0 && m[top] == 0 {
		top--
	}
	return top + smallestMagnitude + 1
}

// quantile returns the exponent that one in n of the values other than zero do not pass. For the median, n is 2.
func (m *Magnitudes) quantile(n int64) int {
	var total, seen int64
	for _, count := range m[1:] {
		total += count
	}
	for i := 1; i < len(m); i++ {
		seen += m[i]
		if n*seen > total {
			return i + smallestMagnitude
		}
	}
	return smallestMagnitude
}

// Spread returns by how many powers of two the median exceeds the smallest values
// that are that many and can reach that sum together, as the rows of a leaf must.
func (m *Magnitudes) Spread(leastCount int, leastSum float64) int {
	median := m.quantile(2)
	var count int64
	var sum float64
	for i := 1; i+smallestMagnitude < median; i++ {
		count += m[i]
		sum += math.Ldexp(float64(m[i]), i+smallestMagnitude+1)
		if count >= int64(leastCount) && sum >= leastSum {
			return median - (i + smallestMagnitude)
		}
	}
	return 0
}

const (
	// FullBits is what the median weight gets at least, and the most that small gradients can raise a median to.
	FullBits = 17
	// All but one in smallShare of the values get smallBits or more. Otherwise the gradients
	// of a rare class would round to zero, and nothing would be learnt from them.
	smallShare, smallBits = 32, 3
)

// ScaleTo gives the median value that many bits, or more where many values are far smaller.
// It gives fewer if the sum of that many rows, each at most 2^bound, could otherwise overflow.
func (m *Magnitudes) ScaleTo(bits, bound int, rows int64) Scale {
	median := m.quantile(2)
	forSmall := smallBits + median - m.quantile(smallShare)
	bits = max(bits, min(forSmall, FullBits))
	return Scale{Shift: min(bits-1-median, 61-int(BitsFor(rows))-bound), Bound: bound}
}

// A Scale turns one quantity of a row into an integer: the quantity times 2^Shift, rounded.
type Scale struct {
	Shift int `json:"shift"`
	Bound int `json:"bound"` // every quantity is at most 2^Bound
}

// Plausible reports whether [Magnitudes.ScaleTo] could have made s.
func (s Scale) Plausible() bool {
	return min(s.Shift, s.Bound) > -1000 && max(s.Shift, s.Bound) < 1000 && s.Shift+s.Bound <= 61
}

// Factor is what [Quantise] takes.
func (s Scale) Factor() float64 { return math.Ldexp(1, s.Shift) }

// Unit is the quantity that the integer 1 stands for.
func (s Scale) Unit() float64 { return math.Ldexp(1, -s.Shift) }

// RowBits is how much wider than n the sum of n rows can be.
func (s Scale) RowBits() uint { return uint(max(s.Bound+s.Shift, 0)) }

// Quantise turns a quantity into an integer.
func Quantise(v, factor float64) int64 { return int64(math.RoundToEven(v * factor)) }

// Scales are those of one round's gradients and hessians.
type Scales struct {
	G Scale `json:"gradients"`
	H Scale `json:"hessians"`
}

// A Pair is the quantised gradient and hessian of a row, or their sums over rows.
// A row with any weight has H >= 1, so a sum with H == 0 is one of nothing.
type Pair struct{ G, H int64 }

// Plus returns p + q.
func (p Pair) Plus(q Pair) Pair { return Pair{p.G + q.G, p.H + q.H} }

// Minus returns p - q.
func (p Pair) Minus(q Pair) Pair { return Pair{p.G - q.G, p.H - q.H} }
