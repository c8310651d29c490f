// Package oracle makes inputs for any collective call and checks its results,
// without the kernels and algorithms under test. The conformance suite and the
// benchmark share it.
package oracle

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/fedcomm/fedcomm/communicator"
)

// period is a prime, so that a block or chunk in the wrong place shows.
const period = 1021

// Sample is one rank's view of one call.
type Sample struct {
	call       communicator.Call
	rank, size int
	mine       []byte // one period of this rank's input
}

// New describes a call, with its Length and any Counts set.
func New(call communicator.Call, rank, size int) Sample {
	s := Sample{call: call, rank: rank, size: size}
	s.mine = s.input(rank)
	return s
}

// value is rank's element i. At most 15 ranks have one other than zero, and it
// is small, so that sums are exact in every type and order.
func (s Sample) value(rank, i int) int64 {
	if (rank+i)%((s.size+14)/15) != 0 && s.call.Kind.Reduces() {
		return 0
	}
	h := uint64(rank*period+i+1) * 0x9e3779b97f4a7c15
	h = (h ^ h>>31) * 0xd6e8feb86659fd93
	switch s.call.Type {
	case communicator.Uint8, communicator.Uint16, communicator.Uint32, communicator.Uint64:
		return int64(h >> 60)
	default:
		return int64(h>>60) - 8
	}
}

func (s Sample) reduced(i int) int64 {
	result := s.value(0, i)
	for rank := 1; rank < s.size; rank++ {
		switch v := s.value(rank, i); s.call.Operator {
		case communicator.Sum:
			result += v
		case communicator.Min:
			result = min(result, v)
		case communicator.Max:
			result = max(result, v)
		case communicator.And:
			result &= v
		case communicator.Or:
			result |= v
		case communicator.Xor:
			result ^= v
		}
	}
	return result
}

// pattern encodes one period of elements.
func (s Sample) pattern(value func(i int) int64) []byte {
	var out []byte
	for i := range min(period, s.call.Length) {
		v := value(i)
		bits := uint64(v)
		switch s.call.Type {
		case communicator.Float16:
			bits = uint64(float16.Fromfloat32(float32(v)).Bits())
		case communicator.BFloat16:
			bits = uint64(math.Float32bits(float32(v)) >> 16)
		case communicator.Float32:
			bits = uint64(math.Float32bits(float32(v)))
		case communicator.Float64:
			bits = math.Float64bits(float64(v))
		default:
		}
		out = binary.LittleEndian.AppendUint64(out, bits)[:len(out)+s.call.Type.Size()]
	}
	return out
}

func (s Sample) input(rank int) []byte {
	return s.pattern(func(i int) int64 { return s.value(rank, i) })
}

// Fill writes this rank's input over all of buf.
func (s Sample) Fill(buf []byte) {
	for len(buf) > 0 {
		buf = buf[copy(buf, s.mine):]
	}
}

// Wrong counts the elements of buf that are not what the call should leave there.
func (s Sample) Wrong(buf []byte) (wrong int) {
	size, counts := s.call.Type.Size(), s.call.Counts
	if !s.call.Kind.PerRank() {
		counts = []int{s.call.Length}
	}
	at := 0
	for block, n := range counts {
		switch kind := s.call.Kind; {
		case kind == communicator.KindBroadcast:
			wrong += differing(buf, at, at+n*size, s.input(s.call.Root), size)
		case !kind.Reduces():
			wrong += differing(buf, at, at+n*size, s.input(block), size)
		case s.call.Output(s.rank, block):
			wrong += differing(buf, at, at+n*size, s.pattern(s.reduced), size)
		}
		at += n * size
	}
	return wrong
}

// differing compares buf[lo:hi] with a pattern that repeats from the start of buf.
func differing(buf []byte, lo, hi int, pattern []byte, size int) (wrong int) {
	for lo < hi {
		want := pattern[lo%len(pattern):]
		want = want[:min(len(want), hi-lo)]
		if got := buf[lo : lo+len(want)]; !bytes.Equal(got, want) {
			for i := 0; i < len(want); i += size {
				if !bytes.Equal(got[i:i+size], want[i:i+size]) {
					wrong++
				}
			}
		}
		lo += len(want)
	}
	return wrong
}
