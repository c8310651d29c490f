package lightgbm

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Reducer is a function of LightGBM's that combines two blocks. Neither its
// address nor its size tells what it does, and a plugin process cannot call it.
type Reducer struct {
	Address  uintptr
	TypeSize int
	Fold     func(src, dst []byte)
}

type reducerID struct {
	address  uintptr
	typeSize int
}

func (r Reducer) id() reducerID { return reducerID{r.Address, r.TypeSize} }

// sumType tries the reducer on random input, and returns the type whose sum it is, or 0.
// The integers are signed, since LightGBM packs a signed gradient into their top halves.
func (r Reducer) sumType() communicator.Type {
	if !slices.Contains([]int{2, 4, 8}, r.TypeSize) {
		return 0 // it works on records, and could run past the probe's end
	}
	for _, t := range []communicator.Type{communicator.Float64, communicator.Float32, communicator.Int64, communicator.Int32, communicator.Int16} {
		if r.sums(t) {
			return t
		}
	}
	return 0
}

func (r Reducer) sums(t communicator.Type) bool {
	random := rand.New(rand.NewPCG(1, uint64(t)))
	for range 4 {
		src, dst := probe(random, t), probe(random, t)
		want := make([]byte, len(dst))
		communicator.Sum.Kernel(t)(want, dst, src)
		r.Fold(src, dst)
		if !bytes.Equal(dst, want) {
			return false
		}
	}
	return true
}

// probe returns finite floats, or integers of the full range, whose carries tell the widths apart.
func probe(random *rand.Rand, t communicator.Type) []byte {
	words := make([]uint64, 64)
	buf := reduce.Bytes(words)
	for i := range words {
		switch t {
		case communicator.Float64:
			reduce.Elements[float64](buf)[i] = random.NormFloat64()
		case communicator.Float32:
			copy(reduce.Elements[float32](buf)[2*i:], []float32{float32(random.NormFloat64()), float32(random.NormFloat64())})
		default:
			words[i] = random.Uint64()
		}
	}
	return buf
}
