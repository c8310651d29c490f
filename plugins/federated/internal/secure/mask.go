package secure

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"math/bits"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/reduce"
	"github.com/fedcomm/fedcomm/internal/wire"
)

// maxLanes is the most lanes under one tag.
const maxLanes = 16 << 10

// tile is how much of a mask is made at once: little enough to stay in the first cache.
const tile = 8 << 10

var zeros [tile]byte

// ErrOverflow reports a sum that does not fit its type. The tag is of the exact
// sum, so a wrapped one fails it in the high bits alone.
var ErrOverflow = errors.New("a sum overflowed")

// applyMask adds the mask of one key and position to the lanes and the tag, or subtracts it.
func applyMask(key cipher.Block, at Position, subtract bool, lane communicator.Type, lanes []byte, tag wire.Tag) wire.Tag {
	stream, scratch := cipher.NewCTR(key, at.nonce(0)[:aes.BlockSize]), wire.NewBuffer(max(aes.BlockSize, min(len(lanes), tile)))
	defer scratch.Free()
	stream.XORKeyStream(scratch.Bytes, zeros[:aes.BlockSize])
	apply, tagMask := communicator.Sum.Kernel(lane), wire.Tag{le.Uint64(scratch.Bytes), le.Uint64(scratch.Bytes[8:])}
	if !subtract {
		tag = tag.Add(tagMask)
	} else if tag, apply = tag.Sub(tagMask), difference[uint64]; lane.Size() == 4 {
		apply = difference[uint32]
	}
	for len(lanes) > 0 {
		n := min(len(lanes), tile)
		stream.XORKeyStream(scratch.Bytes, zeros[:n])
		apply(lanes[:n], lanes[:n], scratch.Bytes[:n])
		lanes = lanes[n:]
	}
	return tag
}

func difference[T uint32 | uint64](dst, a, b []byte) {
	d := reduce.Elements[T](dst)
	x, y := reduce.Elements[T](a)[:len(d)], reduce.Elements[T](b)[:len(d)]
	for i := range d {
		d[i] = x[i] - y[i]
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
func (k *Keys) mask(at Position, lane communicator.Type, lanes []byte, tag wire.Tag) wire.Tag {
	if outer := k.outerMask(); k.me == 0 {
		tag = applyMask(outer, at, false, lane, lanes, tag)
	}
	for _, p := range k.pairs {
		tag = applyMask(p.mask, at, p.subtract, lane, lanes, tag)
	}
	return tag
}

// unmask reveals the members' sum in place, and returns the sum of their tags.
func (k *Keys) unmask(at Position, lane communicator.Type, lanes []byte, tag wire.Tag) wire.Tag {
	return applyMask(k.outerMask(), at, true, lane, lanes, tag)
}

// check compares a sum with its tag, and adds it to the chain.
func (k *Keys) check(lane communicator.Type, lanes []byte, tag wire.Tag) error {
	switch off := tag.Sub(k.tag(lane, lanes)); {
	case off == wire.Tag{}:
		k.chain.Write(lanes)
		return nil
	case off[0]<<(64-8*lane.Size()) == 0:
		return ErrOverflow
	default:
		return ErrAltered
	}
}

// tag is the sum of the lanes times secret multipliers, modulo 2^128. It is
// linear, so the members' tags add up to the tag of their sum. The multipliers
// are odd, so that one flipped top bit cannot pass for an overflow.
func (k *Keys) tag(lane communicator.Type, lanes []byte) wire.Tag {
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

func dot[T int32 | uint32 | int64 | uint64](multipliers []uint64, lanes []T) wire.Tag {
	var lo, hi uint64
	multipliers = multipliers[:len(lanes)]
	for i, x := range lanes {
		r := multipliers[i]
		h, l := bits.Mul64(r, uint64(x))
		h -= r & uint64(x>>31>>31>>2) // the sign extension of x, in shifts that suit every T
		var carry uint64
		lo, carry = bits.Add64(lo, l, 0)
		hi, _ = bits.Add64(hi, h, carry)
	}
	return wire.Tag{lo, hi}
}
