package secure

import (
	"crypto/rand"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// Lane returns the integer type in which the hub adds elements of type t.
func Lane(t communicator.Type) communicator.Type {
	switch t {
	case communicator.Int8, communicator.Uint8, communicator.Int16, communicator.Uint16:
		return communicator.Int32
	case communicator.Int32, communicator.Uint32, communicator.Uint64:
		return t
	default:
		return communicator.Int64
	}
}

func isFloat(t communicator.Type) bool { return t >= communicator.Float16 }

// Span is the most bytes of type t that one step can sum.
func (k *Keys) Span(t communicator.Type, tier int) int {
	if isFloat(t) {
		return maxLanes / newFixed(tier, k.size).lanes * t.Size()
	}
	return maxLanes * t.Size()
}

// MaskedSize is the length of a masked piece, and of its result, for n bytes of type t.
func (k *Keys) MaskedSize(t communicator.Type, tier, n int) int {
	if isFloat(t) {
		return 8 * (n/t.Size()*newFixed(tier, k.size).lanes + slowTiers)
	}
	return n/t.Size()*Lane(t).Size() + checksumSize(t, n)
}

// checksumSize is the length of the checksum that follows n bytes of type t. Only
// integers that travel as themselves can overflow their lanes, and so need one.
func checksumSize(t communicator.Type, n int) int {
	if Lane(t) != t || n == 0 {
		return 0
	}
	return t.Size()
}

// Mask encodes this member's share of a sum.
func (k *Keys) Mask(at Position, t communicator.Type, data []byte) (hubwire.Buffer, hubwire.Tag) {
	body := hubwire.NewBuffer(k.MaskedSize(t, at.Tier, len(data)))
	tagged, sum := splitChecksum(t, body.Bytes, len(data))
	p := piece{lane: Lane(t), body: body.Bytes}
	switch t {
	case communicator.Int8:
		convert[int32, int8](tagged, data)
	case communicator.Uint8:
		convert[int32, uint8](tagged, data)
	case communicator.Int16:
		convert[int32, int16](tagged, data)
	case communicator.Uint16:
		convert[int32, uint16](tagged, data)
	case communicator.Int32, communicator.Uint32, communicator.Int64, communicator.Uint64:
		p.source = data[:len(data)&^(stride-1)]
		copy(tagged[len(p.source):], data[len(p.source):])
		tagged = data
	default:
		var requests []uint64
		tagged, requests = splitRequests(body.Bytes)
		clear(requests)
		if need := encodeFloats(at.Tier, k.size, t, reduce.Elements[int64](tagged), data); need > at.Tier {
			// Any real value here could be taken from the sum that follows, and would expose the rest.
			// A true tag would show which lanes of the sum wrapped, which depends on the others' values.
			rand.Read(tagged)
			rand.Read(reduce.Bytes(p.tag[:]))
			requests[need-1] = k.request(at, need)
			return body, k.mask(at, p)
		}
	}
	var plainSum uint64
	p.tag, plainSum = k.tag(p.lane, tagged)
	copy(sum, checksum(p.lane, plainSum, p.tag))
	return body, k.mask(at, p)
}

func splitChecksum(t communicator.Type, body []byte, n int) (lanes, sum []byte) {
	at := len(body) - checksumSize(t, n)
	return body[:at], body[at:]
}

// Unmask checks a result, which it overwrites, and writes the sum to data. If a
// member's floats did not fit, it leaves data alone, and returns the tier at
// which all must sum it again.
func (k *Keys) Unmask(at Position, t communicator.Type, result []byte, tag hubwire.Tag, data []byte) (again int, err error) {
	if len(result) != k.MaskedSize(t, at.Tier, len(data)) {
		return 0, errAltered
	}
	tag = k.unmask(at, Lane(t), result, tag)
	if isFloat(t) {
		var requests []uint64
		result, requests = splitRequests(result)
		again, err = k.requested(at, requests)
		if again > 0 || err != nil {
			return again, err
		}
	}
	result, sum := splitChecksum(t, result, len(data))
	if err := k.check(Lane(t), result, sum, tag); err != nil {
		return 0, err
	}
	fits := true
	switch t {
	case communicator.Int8:
		fits = convert[int8, int32](data, result)
	case communicator.Uint8:
		fits = convert[uint8, int32](data, result)
	case communicator.Int16:
		fits = convert[int16, int32](data, result)
	case communicator.Uint16:
		fits = convert[uint16, int32](data, result)
	case communicator.Int32, communicator.Uint32, communicator.Int64, communicator.Uint64:
		copy(data, result)
	default:
		decodeFloats(at.Tier, k.size, t, data, reduce.Elements[int64](result))
	}
	if !fits {
		return 0, ErrOverflow
	}
	k.remember(data, tag)
	return 0, nil
}

type small interface {
	int8 | uint8 | int16 | uint16 | int32
}

// convert reports whether every element kept its value.
func convert[To, From small](dst, src []byte) (fits bool) {
	from := reduce.Elements[From](src)
	to := reduce.Elements[To](dst)[:len(from)]
	var lost From
	for i, x := range from {
		to[i] = To(x)
		lost |= From(to[i]) ^ x
	}
	return lost == 0
}

// splitRequests parts the lanes of a float sum from the counters that follow
// them, one for each slow tier. The tag does not cover those.
func splitRequests(body []byte) (lanes []byte, requests []uint64) {
	n := len(body) - 8*slowTiers
	return body[:n], reduce.Elements[uint64](body[n:])
}

// request is what a member adds to a tier's counter to ask for it. The hub does
// not know it, so it can neither forge a request nor cancel one.
func (k *Keys) request(at Position, tier int) uint64 {
	return le.Uint64(k.group.derive("request", append(at.nonce(tier), k.context[:]...))) | 1
}

// requested returns the widest tier that a member has asked for, or 0.
func (k *Keys) requested(at Position, counters []uint64) (tier int, err error) {
	for i, counter := range counters {
		if counter == 0 {
			continue
		}
		unit := k.request(at, i+1)
		for n := 0; n < k.size && counter != 0; n++ {
			counter -= unit
		}
		tier = i + 1
		if counter != 0 || tier <= at.Tier {
			return 0, errAltered
		}
	}
	return tier, nil
}
