package secure

import (
	"crypto/sha256"
	"encoding/binary"
	"math"

	"golang.org/x/sys/cpu"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

const hasSHA = 1 << 29

func accelerate(k kernels) kernels {
	k.dot = dotAMD64
	if cpu.X86.HasAES && cpu.X86.HasAVX {
		k.newStream = newAESNIStream
	}
	if cpu.X86.HasAVX2 {
		k.encodePairs, k.decodePairs = encodePairsAMD64, decodePairsAMD64
	}
	if cpu.X86.HasAVX2 && extendedFeatures()&hasSHA != 0 {
		k.digestTwo = digestTwoSHANI
	}
	return k
}

// aesniStream holds the round keys.
type aesniStream [240]byte

func newAESNIStream(key []byte) stream {
	s := new(aesniStream)
	expandKey((*[240]byte)(s), (*[32]byte)(key))
	return s
}

func (s *aesniStream) apply(from counter, subtract bool, laneSize int, dst, src []byte) {
	whole := len(dst) &^ (stride - 1)
	s.applyWhole(from, subtract, laneSize, dst[:whole], src[:whole])
	if whole < len(dst) {
		var rest [stride]byte
		copy(rest[:], src[whole:len(dst)])
		s.applyWhole(from.after(whole), subtract, laneSize, rest[:], rest[:])
		copy(dst[whole:], rest[:])
	}
}

func (s *aesniStream) applyWhole(from counter, subtract bool, laneSize int, dst, src []byte) {
	schedule, first := (*[240]byte)(s), (*[16]byte)(&from)
	switch {
	case laneSize == 4 && subtract:
		subtractMask32(schedule, first, dst, src)
	case laneSize == 4:
		addMask32(schedule, first, dst, src)
	case subtract:
		subtractMask64(schedule, first, dst, src)
	default:
		addMask64(schedule, first, dst, src)
	}
}

func dotAMD64(lane communicator.Type, multipliers []uint64, lanes []byte) (hubwire.Tag, uint64) {
	kernel := dotUint64
	switch lane {
	case communicator.Int32:
		kernel = dotInt32
	case communicator.Uint32:
		kernel = dotUint32
	case communicator.Int64:
		kernel = dotInt64
	default:
	}
	whole := len(lanes) / lane.Size() &^ 7
	lo, hi, sum := kernel(multipliers[:whole], lanes)
	tag, restSum := dotPortable(lane, multipliers[whole:], lanes[whole*lane.Size():])
	return tag.Add(hubwire.Tag{lo, hi}), sum + restSum
}

// pairConstants are the kernels' vectors for one width of limb, in the order that they read them.
type pairConstants struct {
	encode [7][4]uint64
	decode [10][4]uint64
}

// narrowestLimb is that of the largest roster.
const narrowestLimb = 52

var constantsByWidth = func() (all [64 - narrowestLimb]pairConstants) {
	for i := range all {
		all[i] = newPairConstants(narrowestLimb + i)
	}
	return all
}()

func newPairConstants(width int) (c pairConstants) {
	const unitExponent = 1075 - 80 // of a mantissa whose last bit is worth 2^-80
	w := uint64(width)
	for i, word := range [...]uint64{1<<63 - 1, 1<<52 - 1, 1 << 52, unitExponent, unitExponent + 2*w - 53, w, 1<<w - 1} {
		c.encode[i] = [4]uint64{word, word, word, word}
	}
	// scaled is the float of x units of 2^shift, in the limbs' fixed point.
	scaled := func(x float64, shift int) uint64 { return math.Float64bits(math.Ldexp(x, shift-80)) }
	for i, word := range [...]uint64{
		1 << 63, 1<<32 - 1, 1<<52 - 1, 1<<24 - 1, w - 52,
		scaled(1<<52, width+32), scaled(1<<52+1<<31, width+32), scaled(1<<52, 52), scaled(1<<52+1<<11, 52), scaled(1<<52, 0),
	} {
		c.decode[i] = [4]uint64{word, word, word, word}
	}
	return c
}

func encodePairsAMD64(width int, lanes []int64, values []float64) bool {
	whole := len(values) &^ 3
	misfits := encodePairsAVX2(&constantsByWidth[width-narrowestLimb].encode, lanes[:2*whole], values[:whole])
	return !misfits && encodePairs(width, lanes[2*whole:], values[whole:])
}

func decodePairsAMD64(width int, values []float64, lanes []int64) {
	whole := len(values) &^ 3
	decodePairsAVX2(&constantsByWidth[width-narrowestLimb].decode, values[:whole], lanes[:2*whole])
	decodePairs(width, values[whole:], lanes[2*whole:])
}

func digestTwoSHANI(a, b []byte) (digests [2][sha256.Size]byte) {
	initial := [8]uint32{0x9b05688c, 0x510e527f, 0xbb67ae85, 0x6a09e667, 0x5be0cd19, 0x1f83d9ab, 0xa54ff53a, 0x3c6ef372}
	states := [2][8]uint32{initial, initial}
	compressTwo(&states, a, b[:len(a)])
	padding := [sha256.BlockSize]byte{0x80}
	binary.BigEndian.PutUint64(padding[sha256.BlockSize-8:], 8*uint64(len(a)))
	compressTwo(&states, padding[:], padding[:])
	for i, state := range states {
		for word, place := range [8]int{3, 2, 7, 6, 1, 0, 5, 4} {
			binary.BigEndian.PutUint32(digests[i][4*word:], state[place])
		}
	}
	return digests
}
