package secure

import (
	"bytes"
	"crypto/aes"
	"encoding/binary"
	"errors"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// maxLanes is the most lanes under one tag.
const maxLanes = 16 << 10

// stride is how many bytes a stream is quickest to take at a time.
const stride = 8 * aes.BlockSize

// ErrOverflow reports a sum that does not fit its type. The tag is of the exact
// sum, so a wrapped one fails it, but still fits its checksum.
var ErrOverflow = errors.New("a sum overflowed")

// after returns the counter that follows n bytes of key stream, which are whole blocks.
func (c counter) after(n int) counter {
	binary.BigEndian.PutUint32(c[12:], binary.BigEndian.Uint32(c[12:])+uint32(n/aes.BlockSize))
	return c
}

// piece is some lanes and their tag, on their way in or out of hiding.
type piece struct {
	lane communicator.Type
	body []byte
	// source stands for the start of body, in whole strides, until the first mask has moved it there.
	source []byte
	tag    hubwire.Tag
}

// applyMask adds or subtracts the mask of one key and position. Its first block is for the tag.
func (p *piece) applyMask(key stream, at Position, subtract bool) {
	first, moved := counter(at.nonce(0)[:aes.BlockSize]), len(p.source)
	var tagMask hubwire.Tag
	key.apply(first, false, 8, reduce.Bytes(tagMask[:]), zeros[:aes.BlockSize])
	if subtract {
		p.tag = p.tag.Sub(tagMask)
	} else {
		p.tag = p.tag.Add(tagMask)
	}
	if moved > 0 {
		key.apply(first.after(aes.BlockSize), subtract, p.lane.Size(), p.body[:moved], p.source)
	}
	key.apply(first.after(aes.BlockSize+moved), subtract, p.lane.Size(), p.body[moved:], p.body[moved:])
	p.source = nil
}

// outerMask is the key of the mask that hides the sum itself from the hub.
func (k *Keys) outerMask() stream {
	if k.outer == nil {
		k.outer = fastest.newStream(k.group.derive("mask", k.context[:]))
		for i := range k.pairs {
			k.pairs[i].mask = fastest.newStream(k.pairs[i].derive("mask", k.context[:]))
		}
	}
	return k.outer
}

// mask hides a piece, and returns its tag. Every member has at least one mask.
func (k *Keys) mask(at Position, p piece) hubwire.Tag {
	outer := k.outerMask()
	if k.me == 0 {
		p.applyMask(outer, at, true)
	}
	for _, neighbour := range k.pairs {
		p.applyMask(neighbour.mask, at, neighbour.subtract)
	}
	return p.tag
}

// unmask reveals the members' sum in place, and returns the sum of their tags.
func (k *Keys) unmask(at Position, lane communicator.Type, lanes []byte, tag hubwire.Tag) hubwire.Tag {
	p := piece{lane: lane, body: lanes, tag: tag}
	p.applyMask(k.outerMask(), at, false)
	return p.tag
}

// checksum is the plain sum of the lanes and the tag, as one more lane. It wraps as
// they do, and so tells an overflow from an alteration.
//
// It uses no secret on purpose. The hub hears which error each member got, and any
// test that used the multipliers would give away a bit of them for each member.
func checksum(lane communicator.Type, plainSum uint64, tag hubwire.Tag) []byte {
	return le.AppendUint64(nil, plainSum+tag[0])[:lane.Size()]
}

// check compares a sum with its tag and its checksum. Lanes that have room for every sum have no checksum.
func (k *Keys) check(lane communicator.Type, lanes, sum []byte, tag hubwire.Tag) error {
	want, plainSum := k.tag(lane, lanes)
	switch {
	case len(sum) > 0 && !bytes.Equal(sum, checksum(lane, plainSum, tag)):
		return errAltered
	case tag == want:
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
func (k *Keys) tag(lane communicator.Type, lanes []byte) (tag hubwire.Tag, plainSum uint64) {
	if have, n := len(k.multipliers), len(lanes)/lane.Size(); have < n {
		k.multipliers = append(k.multipliers, make([]uint64, n-have)...)
		fresh := k.multipliers[have:]
		k.drawn.XORKeyStream(reduce.Bytes(fresh), reduce.Bytes(fresh))
		for i := range fresh {
			fresh[i] |= 1
		}
	}
	return fastest.dot(lane, k.multipliers, lanes)
}
