package secure

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"math"
	"math/bits"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// kernels are the loops over a piece. Every set of them gives the same bytes.
type kernels struct {
	newStream func(key []byte) stream
	// dot returns the sum of the lanes times the multipliers, modulo 2^128, and their plain
	// sum, modulo 2^64. Multipliers are signed if the lanes are.
	dot func(lane communicator.Type, multipliers []uint64, lanes []byte) (hubwire.Tag, uint64)
	// encodePairs writes values in tier 0, with limbs of this width, and reports whether all fit.
	encodePairs func(width int, lanes []int64, values []float64) bool
	// decodePairs rounds sums of tier 0 to float64.
	decodePairs func(width int, values []float64, lanes []int64)
	// digestTwo returns the SHA-256 of each of two messages, of one length in whole blocks.
	digestTwo func(a, b []byte) [2][sha256.Size]byte
}

var (
	portable = kernels{newPortableStream, dotPortable, encodePairs, decodePairs, digestTwo}
	fastest  = accelerate(portable)
)

// counter is a block of AES-CTR: a nonce, then a big-endian count in 4 bytes.
type counter [aes.BlockSize]byte

// stream is AES-256-CTR under one key. It writes to dst the lanes of src, plus or
// minus the key stream from a counter on. The two are the same or apart.
type stream interface {
	apply(from counter, subtract bool, laneSize int, dst, src []byte)
}

// tile is how much of a portable key stream is made at once: little enough to stay in the first cache.
const tile = 8 << 10

var zeros = make([]byte, tile)

type portableStream struct{ block cipher.Block }

func newPortableStream(key []byte) stream {
	block, _ := aes.NewCipher(key) // the key has 32 bytes
	return portableStream{block}
}

func (s portableStream) apply(from counter, subtract bool, laneSize int, dst, src []byte) {
	ctr, scratch := cipher.NewCTR(s.block, from[:]), hubwire.NewBuffer(min(len(dst), tile))
	defer scratch.Free()
	for part := range slices.Chunk(dst, tile) {
		mask := scratch.Bytes[:len(part)]
		ctr.XORKeyStream(mask, zeros[:len(part)])
		if laneSize == 4 {
			combine[uint32](subtract, part, src, mask)
		} else {
			combine[uint64](subtract, part, src, mask)
		}
		src = src[len(part):]
	}
}

func combine[T uint32 | uint64](subtract bool, dst, src, mask []byte) {
	masks := reduce.Elements[T](mask)
	to, from := reduce.Elements[T](dst)[:len(masks)], reduce.Elements[T](src)[:len(masks)]
	var flip T // -m is ^m + 1
	if subtract {
		flip = ^flip
	}
	for i, m := range masks {
		to[i] = from[i] + (m ^ flip) - flip
	}
}

func dotPortable(lane communicator.Type, multipliers []uint64, lanes []byte) (hubwire.Tag, uint64) {
	switch lane {
	case communicator.Int32:
		return dot(multipliers, reduce.Elements[int32](lanes))
	case communicator.Uint32:
		return dot(multipliers, reduce.Elements[uint32](lanes))
	case communicator.Int64:
		return dot(multipliers, reduce.Elements[int64](lanes))
	default:
		return dot(multipliers, reduce.Elements[uint64](lanes))
	}
}

// dot stays out of line, where its loop keeps everything in registers.
//
//go:noinline
func dot[T int32 | uint32 | int64 | uint64](multipliers []uint64, lanes []T) (tag hubwire.Tag, sum uint64) {
	var lo, hi, signs uint64
	multipliers = multipliers[:len(lanes)]
	for i, lane := range lanes {
		r, x := multipliers[i], uint64(lane)
		if ^T(0) < 0 {
			signs += r&uint64(int64(x)>>63) + x&uint64(int64(r)>>63) // Mul64 takes a negative x as x + 2^64
		}
		h, l := bits.Mul64(r, x)
		var carry uint64
		lo, carry = bits.Add64(lo, l, 0)
		hi, _ = bits.Add64(hi, h, carry)
		sum += x
	}
	return hubwire.Tag{lo, hi - signs}, sum
}

// encodePairs works in floating point. Every operation in it is exact for a
// value that fits, and any other fails the comparison.
func encodePairs(width int, lanes []int64, values []float64) (fits bool) {
	toHigh, fromHigh, limit := math.Ldexp(1, 80-width), math.Ldexp(1, width-80), math.Ldexp(1, 2*width-80)
	fits = true
	for i, x := range values {
		high := int64(x * toHigh)
		rest := (x - float64(float64(high)*fromHigh)) * 0x1p80
		low := int64(rest)
		lanes[2*i], lanes[2*i+1] = low, high
		fits = fits && float64(low) == rest && math.Abs(x) < limit
	}
	return fits
}

func decodePairs(width int, values []float64, lanes []int64) {
	for i := range values {
		values[i] = decodePair(lanes[2*i], lanes[2*i+1], uint(width), 53)
	}
}

func digestTwo(a, b []byte) [2][sha256.Size]byte {
	return [2][sha256.Size]byte{sha256.Sum256(a), sha256.Sum256(b)}
}
