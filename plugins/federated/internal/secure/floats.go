package secure

import (
	"math"
	"math/big"
	"math/bits"

	"github.com/x448/float16"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Floats are summed exactly, as fixed-point numbers spread over int64 lanes.
// Tier 0 fits ordinary histograms, tier 1 nearly every float32, and tier 2 any
// float64, with counts of NaN and of each infinity.
const slowTiers = 2

// fixed is a fixed-point format. Each limb carries the value's sign, and leaves
// enough bits free that the limbs of all members add up without a carry.
type fixed struct {
	width    int // bits in a limb
	fraction int // bits after the point
	limbs    int
	lanes    int // the limbs, then any counts
}

func newFixed(tier, members int) fixed {
	width := 63 - bits.Len(uint(members-1))
	switch tier {
	case 0:
		return fixed{width, 80, 2, 2}
	case 1:
		return fixed{width, 200, 6, 6}
	default:
		limbs := (1074 + 1024 + width - 1) / width
		return fixed{width, 1074, limbs, limbs + 3}
	}
}

// encode writes x into zeroed lanes, unless it does not fit.
func (f fixed) encode(lanes []int64, x float64) bool {
	raw := math.Float64bits(x)
	mantissa, exponent, sign := raw&(1<<52-1), int(raw>>52&0x7ff), 1-2*int64(raw>>63)
	switch {
	case raw<<1 == 0:
		return true
	case exponent == 0x7ff && f.lanes == f.limbs:
		return false
	case exponent == 0x7ff && mantissa != 0:
		lanes[f.limbs] = 1
		return true
	case exponent == 0x7ff:
		lanes[f.limbs+1+int(raw>>63)] = 1
		return true
	case exponent != 0:
		mantissa |= 1 << 52
	}
	unused := bits.TrailingZeros64(mantissa)
	mantissa >>= unused
	shift := max(exponent, 1) - 1075 + unused + f.fraction
	if shift < 0 || shift+bits.Len64(mantissa) > f.limbs*f.width {
		return false
	}
	for limb, at := shift/f.width, shift%f.width; mantissa != 0; limb, at = limb+1, 0 {
		lanes[limb] = sign * int64(mantissa<<at&(1<<f.width-1))
		mantissa >>= f.width - at
	}
	return true
}

// encodeFloats fills lanes from data, and returns the tier that data needs if
// that is above this one.
func encodeFloats(tier, members int, t communicator.Type, lanes []int64, data []byte) (need int) {
	f, values := newFixed(tier, members), widen(t, data)
	fits := true
	if tier == 0 {
		fits = fastest.encodePairs(f.width, lanes, values)
	} else {
		clear(lanes)
		for i, x := range values {
			fits = fits && f.encode(lanes[i*f.lanes:], x)
		}
	}
	if fits {
		return tier
	}
	middle := newFixed(1, members)
	scratch := make([]int64, middle.lanes)
	for _, x := range values {
		if !middle.encode(scratch, x) {
			return 2
		}
	}
	return 1
}

// widen returns data's elements as float64, which holds them all exactly.
func widen(t communicator.Type, data []byte) []float64 {
	if t == communicator.Float64 {
		return reduce.Elements[float64](data)
	}
	values := make([]float64, len(data)/t.Size())
	for i := range values {
		switch t {
		case communicator.Float32:
			values[i] = float64(math.Float32frombits(le.Uint32(data[4*i:])))
		case communicator.Float16:
			values[i] = float64(float16.Frombits(le.Uint16(data[2*i:])).Float32())
		default:
			values[i] = float64(math.Float32frombits(uint32(le.Uint16(data[2*i:])) << 16))
		}
	}
	return values
}

// decodeFloats writes the sums in lanes to data, each rounded once, to nearest
// and ties to even. A sum too small to be a normal number needs no rounding,
// since it is a multiple of the smallest subnormal.
func decodeFloats(tier, members int, t communicator.Type, data []byte, lanes []int64) {
	f := newFixed(tier, members)
	if tier == 0 && t == communicator.Float64 {
		fastest.decodePairs(f.width, reduce.Elements[float64](data), lanes)
		return
	}
	precision := [...]uint{communicator.Float16: 11, communicator.BFloat16: 8, communicator.Float32: 24, communicator.Float64: 53}[t]
	for i := range len(data) / t.Size() {
		var x float64
		if tier == 0 {
			x = decodePair(lanes[2*i], lanes[2*i+1], uint(f.width), precision)
		} else {
			x = f.decode(lanes[i*f.lanes:][:f.lanes], precision)
		}
		switch t {
		case communicator.Float64:
			le.PutUint64(data[8*i:], math.Float64bits(x))
		case communicator.Float32:
			le.PutUint32(data[4*i:], math.Float32bits(narrow(x)))
		case communicator.Float16:
			le.PutUint16(data[2*i:], float16.Fromfloat32(narrow(x)).Bits())
		default:
			le.PutUint16(data[2*i:], uint16(math.Float32bits(narrow(x))>>16))
		}
	}
}

// narrow converts a rounded sum. Go leaves the conversion of one out of range undefined.
func narrow(x float64) float32 {
	if math.Abs(x) > math.MaxFloat32 {
		x *= math.Inf(1)
	}
	return float32(x)
}

// decodePair is decode for tier 0, in 128-bit arithmetic.
func decodePair(low, high int64, width, precision uint) float64 {
	lo, carry := bits.Add64(uint64(high)<<(width&63), uint64(low), 0)
	hi := uint64(high>>((64-width)&63)) + uint64(low>>63) + carry
	negative := uint64(int64(hi) >> 63)
	lo, borrow := bits.Sub64(lo^negative, negative, 0)
	hi, _ = bits.Sub64(hi^negative, negative, borrow)

	// The magnitude is hi * 2^scale, with lo as its fraction.
	scale := 64 - 80
	if hi == 0 {
		hi, lo, scale = lo, 0, -80
		if hi == 0 {
			return 0
		}
	}
	up := uint(bits.LeadingZeros64(hi)) & 63
	top := hi<<up | lo>>1>>(63-up) | min(lo<<up, 1)
	// Adding just under a half, or a half when the last kept bit is odd, rounds to even.
	drop := (64 - precision) & 63
	kept := top >> drop
	kept += (top&(1<<drop-1) + 1<<((drop-1)&63) - 1 + kept&1) >> drop
	return float64(int64(kept)) * math.Float64frombits(negative<<63|uint64(1023+scale-int(up)+int(drop))<<52)
}

func (f fixed) decode(lanes []int64, precision uint) float64 {
	if counts := lanes[f.limbs:]; len(counts) > 0 {
		switch {
		case counts[0] != 0 || counts[1] != 0 && counts[2] != 0:
			return math.NaN()
		case counts[1] != 0:
			return math.Inf(1)
		case counts[2] != 0:
			return math.Inf(-1)
		}
	}
	first, last := 0, f.limbs-1
	for first < last && lanes[first] == 0 {
		first++
	}
	var sum, limb big.Int
	for i := last; i >= first; i-- {
		sum.Add(sum.Lsh(&sum, uint(f.width)), limb.SetInt64(lanes[i]))
	}
	rounded := new(big.Float).SetPrec(precision).SetInt(&sum)
	x, _ := rounded.SetMantExp(rounded, first*f.width-f.fraction).Float64()
	return x
}
