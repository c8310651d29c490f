package boost

import "math"

// An exactSum adds floats of any size in any order to the same result. Each is cut to 31 significant bits
// and added into a fixed-point number that spans float64's range, 32 bits to a limb.
type exactSum [65]int64

func (s *exactSum) add(v float64) {
	b := math.Float64bits(v)
	exponent := b >> 52 & 0x7ff
	if exponent == 0 {
		return
	}
	shifted := (b>>22&(1<<30-1) | 1<<30) << (exponent & 31)
	sign := int64(b)>>63 | 1
	s[exponent>>5] += sign * int64(shifted&(1<<32-1))
	s[exponent>>5+1] += sign * int64(shifted>>32)
}

func (s *exactSum) merge(other *exactSum) { addInto(s[:], other[:]) }

func (s *exactSum) walk(p *packer, rows int64) {
	for i := range s {
		p.signed(&s[i], 32+bitsFor(rows))
	}
}

func (s *exactSum) value() float64 {
	total := 0.0
	for i := len(s) - 1; i >= 0; i-- {
		total += math.Ldexp(float64(s[i]), 32*i-1023-30)
	}
	return total
}

// magnitudes counts values by their power of two. Cell 0 takes zero and what is as good as zero.
type magnitudes [512]int64

const smallestMagnitude = -250

func (m *magnitudes) add(v float64) {
	m[min(max(int(math.Float64bits(v)>>52&0x7ff)-1023-smallestMagnitude, 0), len(m)-1)]++
}

// bound returns an exponent e such that every value is below 2^e.
func (m *magnitudes) bound() int {
	top := len(m) - 1
	for top > 0 && m[top] == 0 {
		top--
	}
	return top + smallestMagnitude + 1
}

// typical returns the exponent of the median of the values other than zero.
func (m *magnitudes) typical() int {
	var total, seen int64
	for _, n := range m[1:] {
		total += n
	}
	for i := 1; i < len(m); i++ {
		if seen += m[i]; 2*seen > total {
			return i + smallestMagnitude
		}
	}
	return smallestMagnitude
}

// A scale turns one quantity of a row into an integer: the quantity times 2^Shift, rounded.
type scale struct {
	Shift int `json:"shift"`
	Bound int `json:"bound"` // every quantity is at most 2^Bound
}

// typicalBits is what the median row gets. It is one more than promised, because a round's scale
// comes from the round before it, and gradients shrink.
const typicalBits = 17

// newScale gives the typical row its bits, unless the sum of all rows could then overflow.
func newScale(typical, bound int, rows int64) scale {
	return scale{Shift: min(typicalBits-1-typical, 61-int(bitsFor(rows))-bound), Bound: bound}
}

// plausible reports whether newScale could have made s.
func (s scale) plausible() bool {
	return min(s.Shift, s.Bound) > -1000 && max(s.Shift, s.Bound) < 1000 && s.Shift+s.Bound <= 61
}

func (s scale) factor() float64 { return math.Ldexp(1, s.Shift) }
func (s scale) unit() float64   { return math.Ldexp(1, -s.Shift) }

// rowBits is how much wider than n the sum of n rows can be.
func (s scale) rowBits() uint { return uint(max(s.Bound+s.Shift, 0)) }

func quantise(v, factor float64) int64 { return int64(math.RoundToEven(v * factor)) }

func addInto(total, part []int64) {
	for i, v := range part {
		total[i] += v
	}
}
