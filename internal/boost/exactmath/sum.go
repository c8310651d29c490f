package exactmath

import (
	"math"
	"math/bits"
)

// A Sum adds floats of any size in any order to the same result. Each is cut to 31 significant bits
// and added into a fixed-point number that spans float64's range, 32 bits to a limb.
type Sum [65]int64

// Add adds a value.
func (s *Sum) Add(v float64) {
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

// Limbs returns the part of the sum that values from 2^least to 2^most can change.
func (s *Sum) Limbs(least, most int) []int64 { return s[(1023+least)>>5 : (1023+most)>>5+2] }

// Value returns the total.
func (s *Sum) Value() float64 {
	total := 0.0
	for i := len(s) - 1; i >= 0; i-- {
		total += math.Ldexp(float64(s[i]), 32*i-1023-30)
	}
	return total
}

// AddInto adds each of part to its place in total.
func AddInto(total, part []int64) {
	for i, v := range part {
		total[i] += v
	}
}

// BitsFor is the width that holds any number from 0 to n.
func BitsFor(n int64) uint { return uint(bits.Len64(uint64(n))) }

// Bit is 1 for true and 0 for false. It compiles to no branch.
func Bit(b bool) int {
	if b {
		return 1
	}
	return 0
}
