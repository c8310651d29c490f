package secure

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"math/bits"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// maxLanes is the most lanes under one tag.
const maxLanes = 16 << 10

// tile is how much of a mask is made at once: little enough to stay in the first cache.
const tile = 8 << 10

var zeros, ones = make([]byte, tile), bytes.Repeat([]byte{0xff}, tile)

// ErrOverflow reports a sum that does not fit its type. The tag is of the exact
// sum, so a wrapped one fails it, but still fits its checksum.
var ErrOverflow = errors.New("a sum overflowed")

// applyMask adds the mask of one key and position to the lanes and the tag. To
// subtract it, it adds the complement, which is one too little in every lane:
// only addition has a vector kernel.
func applyMask(key cipher.Block, at Position, subtract bool, lane communicator.Type, lanes []byte, tag hubwire.Tag) hubwire.Tag {
	stream, scratch := cipher.NewCTR(key, at.nonce(0)[:aes.BlockSize]), hubwire.NewBuffer(max(aes.BlockSize, min(len(lanes), tile)))
	defer scratch.Free()
	stream.XORKeyStream(scratch.Bytes, zeros[:aes.BlockSize])
	source, tagMask := zeros, hubwire.Tag{le.Uint64(scratch.Bytes), le.Uint64(scratch.Bytes[8:])}
	if subtract {
		source, tagMask = ones, hubwire.Tag{}.Sub(tagMask)
	}
	add := communicator.Sum.Kernel(lane)
	for part := range slices.Chunk(lanes, tile) {
		stream.XORKeyStream(scratch.Bytes, source[:len(part)])
		add(part, part, scratch.Bytes[:len(part)])
	}
	return tag.Add(tagMask)
}

// raise adds n to every lane.
func raise(lane communicator.Type, lanes []byte, n int) {
	pattern := le.AppendUint64(nil, uint64(n))[:lane.Size()]
	scratch, add := bytes.Repeat(pattern, min(len(lanes), 1<<10)/len(pattern)), communicator.Sum.Kernel(lane)
	for part := range slices.Chunk(lanes, 1<<10) {
		add(part, part, scratch[:len(part)])
	}
}

// outerMask is the key of the mask that hides the sum itself from the hub.
func (k *Keys) outerMask() cipher.Block {
	if k.outer == nil {
		k.outer = k.group.block("mask", k.context[:])
		for i := range k.pairs {
			k.pairs[i].mask = k.pairs[i].block("mask", k.context[:])
		}
	}
	return k.outer
}

// mask hides lanes in place, and returns their tag, hidden too.
func (k *Keys) mask(at Position, lane communicator.Type, lanes []byte, tag hubwire.Tag) hubwire.Tag {
	if outer := k.outerMask(); k.me == 0 {
		tag = applyMask(outer, at, true, lane, lanes, tag)
	}
	for _, p := range k.pairs {
		tag = applyMask(p.mask, at, p.subtract, lane, lanes, tag)
	}
	raise(lane, lanes, k.subtractions)
	return tag
}

// unmask reveals the members' sum in place, and returns the sum of their tags.
func (k *Keys) unmask(at Position, lane communicator.Type, lanes []byte, tag hubwire.Tag) hubwire.Tag {
	return applyMask(k.outerMask(), at, false, lane, lanes, tag)
}

// checksum is the plain sum of the lanes and the tag, as one more lane. It wraps as
// they do, and so tells an overflow from an alteration.
//
// It uses no secret on purpose. The hub hears which error each member got, and any
// test that used the multipliers would give away a bit of them for each member.
func checksum(lane communicator.Type, lanes []byte, tag hubwire.Tag) []byte {
	sum := tag[0]
	if lane.Size() == 4 {
		for _, x := range reduce.Elements[uint32](lanes) {
			sum += uint64(x)
		}
	} else {
		for _, x := range reduce.Elements[uint64](lanes) {
			sum += x
		}
	}
	return le.AppendUint64(nil, sum)[:lane.Size()]
}

// check compares a sum with its tag and its checksum, and adds it to the chain.
// Lanes that have room for every sum have no checksum.
func (k *Keys) check(lane communicator.Type, lanes, sum []byte, tag hubwire.Tag) error {
	switch {
	case len(sum) > 0 && !bytes.Equal(sum, checksum(lane, lanes, tag)):
		return errAltered
	case tag == k.tag(lane, lanes):
		k.chain.Write(lanes)
		return nil
	case len(sum) > 0:
		return ErrOverflow
	default:
		return errAltered
	}
}

// tag is the sum of the lanes times secret multipliers, modulo 2^128. It is
// linear, so the members' tags add up to the tag of their sum. The multipliers
// are odd, so that none is zero.
func (k *Keys) tag(lane communicator.Type, lanes []byte) hubwire.Tag {
	if have, n := len(k.multipliers), len(lanes)/lane.Size(); have < n {
		k.multipliers = append(k.multipliers, make([]uint64, n-have)...)
		fresh := k.multipliers[have:]
		k.drawn.XORKeyStream(reduce.Bytes(fresh), reduce.Bytes(fresh))
		for i := range fresh {
			fresh[i] |= 1
		}
	}
	switch lane {
	case communicator.Int32:
		return dot(k.multipliers, reduce.Elements[int32](lanes))
	case communicator.Uint32:
		return dot(k.multipliers, reduce.Elements[uint32](lanes))
	case communicator.Int64:
		return dot(k.multipliers, reduce.Elements[int64](lanes))
	default:
		return dot(k.multipliers, reduce.Elements[uint64](lanes))
	}
}

// dot stays out of line, where its loop keeps everything in registers.
//
//go:noinline
func dot[T int32 | uint32 | int64 | uint64](multipliers []uint64, lanes []T) hubwire.Tag {
	var lo, hi, signs uint64
	multipliers = multipliers[:len(lanes)]
	for i, x := range lanes {
		r := multipliers[i]
		if ^T(0) < 0 {
			signs += r & uint64(int64(x)>>63) // Mul64 takes a negative x as x + 2^64
		}
		h, l := bits.Mul64(r, uint64(x))
		var carry uint64
		lo, carry = bits.Add64(lo, l, 0)
		hi, _ = bits.Add64(hi, h, carry)
	}
	return hubwire.Tag{lo, hi - signs}
}
