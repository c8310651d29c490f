package secure

import (
	"bytes"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// words mixes random words with runs of ones and zeros, which make carries and ties.
func words(random *rand.Rand, n int) []uint64 {
	all := make([]uint64, n)
	for i := range all {
		a, b := uint64(1)<<random.IntN(65), uint64(1)<<random.IntN(65)
		all[i] = []uint64{random.Uint64(), random.Uint64() >> random.IntN(64), a + b, a - b, a, -a, 0}[random.IntN(7)]
	}
	return all
}

func TestTheFastStreamIsTheLibrarysAES(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		key, from := reduce.Bytes(words(random, 4)), counter(reduce.Bytes(words(random, 2)))
		from[12] = 0 // no piece is long enough to carry into the nonce
		size, subtract := 4<<random.IntN(2), random.IntN(2) == 0
		src := reduce.Bytes(words(random, 1200))[:size*random.IntN([]int{40, 1200}[random.IntN(2)])]
		want, apart, inPlace := make([]byte, len(src)), make([]byte, len(src)), slices.Clone(src)
		portable.newStream(key).apply(from, subtract, size, want, src)
		fastest.newStream(key).apply(from, subtract, size, apart, src)
		fastest.newStream(key).apply(from, subtract, size, inPlace, inPlace)
		if !bytes.Equal(apart, want) || !bytes.Equal(inPlace, want) {
			t.Fatalf("%d bytes in lanes of %d, subtracting: %v", len(src), size, subtract)
		}
	}
}

func TestEveryDotIsTheExactOne(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 2000 {
		lane, n := communicator.Int32+communicator.Type(random.IntN(4)), random.IntN(40)
		multipliers, lanes := words(random, n), reduce.Bytes(words(random, n))[:n*lane.Size()]
		value := func(b []byte) *big.Int {
			var word [8]byte
			copy(word[8-len(b):], b)
			if lane == communicator.Int32 || lane == communicator.Int64 {
				return big.NewInt(int64(le.Uint64(word[:])) >> (64 - 8*len(b)))
			}
			return new(big.Int).SetUint64(le.Uint64(word[:]) >> (64 - 8*len(b)))
		}
		total, plain := new(big.Int), new(big.Int)
		for i := range n {
			x := value(lanes[i*lane.Size():][:lane.Size()])
			plain.Add(plain, x)
			total.Add(total, x.Mul(x, value(bytesOf(multipliers[i]))))
		}
		low := func(x *big.Int) uint64 { return new(big.Int).And(x, new(big.Int).SetUint64(math.MaxUint64)).Uint64() }
		want := hubwire.Tag{low(total), low(new(big.Int).Rsh(total, 64))}
		for _, k := range []kernels{portable, fastest} {
			if tag, sum := k.dot(lane, multipliers, lanes); tag != want || sum != low(plain) {
				t.Fatalf("%d of %v: got %v and %v, want %v and %v", n, lane, tag, sum, want, low(plain))
			}
		}
	}
}

// anyWidth is the width of a limb in a group of up to 2,048, the largest roster.
func anyWidth(random *rand.Rand) int {
	return newFixed(0, 1<<random.IntN(12)).width
}

func TestFastEncodingIsThePortableOne(t *testing.T) {
	random, fitted := rand.New(rand.NewPCG(3, 3)), 0
	const trials = 100_000
	for range trials {
		width, values := anyWidth(random), make([]float64, 1+random.IntN(9))
		for i := range values {
			values[i] = random.NormFloat64() * 0x1p10
		}
		word := words(random, 1)[0]
		values[random.IntN(len(values))] = []float64{
			math.Float64frombits(word), math.Ldexp(float64(int64(word)), random.IntN(200)-150), math.Ldexp(float64(int64(word)), random.IntN(200)-150),
			math.Ldexp(1, 2*width-80), -math.Nextafter(math.Ldexp(1, 2*width-80), 0), math.Copysign(0, -1), math.Inf(-1), math.NaN(),
		}[random.IntN(8)]
		got, want := make([]int64, 2*len(values)), make([]int64, 2*len(values))
		fits := portable.encodePairs(width, want, values)
		if fastest.encodePairs(width, got, values) != fits || fits && !slices.Equal(got, want) {
			t.Fatalf("width %d: %x gave %x, want %x, which fits: %v", width, values, got, want, fits)
		}
		if fits {
			fitted++
		}
	}
	if fitted < trials/4 || fitted > trials*3/4 {
		t.Errorf("%d of %d fitted", fitted, trials)
	}
}

func TestFastDecodingIsThePortableOne(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for range 100_000 {
		width, n := anyWidth(random), random.IntN(14)
		lanes := reduce.Elements[int64](reduce.Bytes(words(random, 2*n)))
		got, want := make([]float64, n), make([]float64, n)
		fastest.decodePairs(width, got, lanes)
		portable.decodePairs(width, want, lanes)
		if !bytes.Equal(reduce.Bytes(got), reduce.Bytes(want)) {
			t.Fatalf("width %d: %x gave %x, want %x", width, lanes, got, want)
		}
	}
}

func TestFastDigestsAreTheLibrarys(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for blocks := range 200 {
		a, b := reduce.Bytes(words(random, 8*blocks)), reduce.Bytes(words(random, 8*blocks))
		if got, want := fastest.digestTwo(a, b), portable.digestTwo(a, b); got != want {
			t.Fatalf("%d blocks gave %x, want %x", blocks, got, want)
		}
	}
}

func BenchmarkKernels(b *testing.B) {
	const n = 8 << 10
	values, lanes, multipliers := make([]float64, n), make([]int64, 2*n), make([]uint64, n)
	data := reduce.Bytes(values)
	for name, k := range map[string]kernels{"portable": portable, "fastest": fastest} {
		s := k.newStream(make([]byte, secretSize))
		for kernel, run := range map[string]func(){
			"mask":   func() { s.apply(counter{}, false, 8, reduce.Bytes(multipliers), data) },
			"dot":    func() { k.dot(communicator.Int64, multipliers, data) },
			"encode": func() { k.encodePairs(62, lanes, values) },
			"decode": func() { k.decodePairs(62, values, lanes) },
			"digest": func() { k.digestTwo(data[:4*n], data[4*n:]) },
		} {
			b.Run(kernel+"/"+name, func(b *testing.B) {
				b.SetBytes(8 * n)
				for b.Loop() {
					run()
				}
			})
		}
	}
}
