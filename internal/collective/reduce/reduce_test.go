package reduce

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
)

var sizes = map[Type]int{
	Int8: 1, Uint8: 1, Int16: 2, Uint16: 2, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
	Float16: 2, BFloat16: 2, Float32: 4, Float64: 8,
}

// canonical makes all NaNs alike: which operand's payload survives is not promised.
func canonical(t Type, b []byte) []byte {
	b = slices.Clone(b)
	switch t {
	case Float32:
		for i, f := range Elements[float32](b) {
			if math.IsNaN(float64(f)) {
				Elements[uint32](b)[i] = 0x7fc00000
			}
		}
	case Float64:
		for i, f := range Elements[float64](b) {
			if math.IsNaN(f) {
				Elements[float64](b)[i] = math.NaN()
			}
		}
	default:
	}
	return b
}

func TestFastKernelsMatchPlainOnes(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for typ, size := range sizes {
		for op := Sum; op <= Xor; op++ {
			if For(typ, op) == nil {
				continue
			}
			for trial := range 300 {
				n, skew := trial*size, random.IntN(32)
				space := make([]byte, 3*n+2*skew)
				_, _ = source.Read(space)
				a, b, dst := space[skew:][:n], space[skew+n:][:n], space[skew+2*n:][:n]
				if typ == Float32 && trial%2 == 0 { // close exponents, so that sums round
					for i := 3; i < n; i += 4 {
						a[i] = b[i]
					}
				}
				dst = [][]byte{dst, a, b}[trial%3]
				want := make([]byte, n)
				plain[typ][op](want, a, b)
				before := slices.Clone(space)
				For(typ, op)(dst, a, b)
				if !bytes.Equal(canonical(typ, dst), canonical(typ, want)) {
					t.Fatalf("type %d, operator %d, %d elements: results differ", typ, op, trial)
				}
				copy(dst, before[cap(space)-cap(dst):])
				if !bytes.Equal(space, before) {
					t.Fatalf("type %d, operator %d, %d elements: wrote outside dst", typ, op, trial)
				}
			}
		}
	}
}

func TestHalfSumsAreRoundedOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	for typ, format := range map[Type]struct {
		bits  uint
		widen func(uint16) float64
	}{
		Float16:  {11, func(h uint16) float64 { return float64(float16.Frombits(h).Float32()) }},
		BFloat16: {8, func(h uint16) float64 { return float64(math.Float32frombits(uint32(h) << 16)) }},
	} {
		for range 20000 {
			// These bits keep both formats' values and sums normal and finite.
			pair := []uint16{0x3000 | uint16(random.IntN(0x1000)), 0x4000 | uint16(random.IntN(0x1000)) | uint16(random.IntN(2))<<15}
			dst := make([]byte, 2)
			For(typ, Sum)(dst, Bytes(pair[:1]), Bytes(pair[1:]))
			want, _ := new(big.Float).SetPrec(format.bits).Add(big.NewFloat(format.widen(pair[0])), big.NewFloat(format.widen(pair[1]))).Float64()
			if got := format.widen(binary.LittleEndian.Uint16(dst)); got != want {
				t.Fatalf("type %d: %#x + %#x = %v, want %v", typ, pair[0], pair[1], got, want)
			}
		}
	}
}

func TestUnknownCombinationsHaveNoKernel(t *testing.T) {
	for _, c := range [][2]uint8{{0, 1}, {1, 0}, {200, 1}, {1, 200}, {uint8(Float32), uint8(And)}, {uint8(Float16), uint8(Xor)}} {
		if For(Type(c[0]), Operator(c[1])) != nil {
			t.Errorf("type %d has operator %d", c[0], c[1])
		}
	}
}

func BenchmarkSumFloat64(b *testing.B) {
	x, y := make([]byte, 64<<10), make([]byte, 64<<10)
	for name, kernel := range map[string]Func{"plain": plain[Float64][Sum], "fastest": For(Float64, Sum)} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(x)))
			for b.Loop() {
				kernel(x, x, y)
			}
		})
	}
}
