package secure

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// damage is how these targets alter a valid message, since keys differ from
// process to process: it flips bits from one place on, and changes the length.
func damage(valid []byte, at uint16, flips []byte, grow int16) []byte {
	out := make([]byte, max(0, len(valid)+int(grow)))
	copy(out, valid)
	for i, flip := range flips[:min(len(flips), len(out))] {
		out[(int(at)+i)%len(out)] ^= flip
	}
	return out
}

// FuzzHandshake alters each message of a handshake. With signed, its sender signs
// the altered content, which then reaches the parsers behind the signature.
func FuzzHandshake(f *testing.F) {
	const hellos, envelopes, tunnel, stages = 0, 1, 2, 3
	for stage := range uint8(stages) {
		for _, signed := range []bool{false, true} {
			f.Add(stage, signed, uint16(0), []byte{}, int16(0))
			f.Add(stage, signed, uint16(1100), []byte{1}, int16(0))
			f.Add(stage, signed, uint16(0), []byte{}, int16(-100))
		}
	}
	w := newWorld(2)
	first, second := w.handshakes[0], w.handshakes[1]
	var message hubwire.Frame
	if err := first.Tunnel(1).Seal(&message, []byte("message")); err != nil {
		f.Fatal(err)
	}
	const signature, parcelHead = 64, 6
	f.Fuzz(func(t *testing.T, stage uint8, signed bool, at uint16, flips []byte, grow int16) {
		alter := func(valid []byte) []byte { return damage(valid, at, flips, grow) }
		h, altered, err := *second, false, error(nil)
		h.pairs = map[int][]byte{}
		switch stage % stages {
		case hellos:
			h.id, h.members, h.hello = first.id, first.members, first.hello
			got := alter(first.hellos)
			if signed {
				got = slices.Concat(first.hello, second.sign(alter(second.hello[:publicKeySize]), "hello", h.context[:], number(1)))
			}
			// A member may sign any valid key.
			altered = !signed && !bytes.Equal(got, first.hellos)
			_, err = h.Envelopes(got)
			if signed {
				return
			}
		case envelopes:
			valid := w.envelopes[1].Body.Bytes
			got := alter(valid)
			if signed {
				got = hubwire.AppendParcel(nil, 0, first.sign(alter(valid[parcelHead:len(valid)-signature]), "envelope", h.sid[:], number(0), number(1)))
			}
			_, err = h.Finish(got)
			if err == nil && len(got) > len(valid) {
				got = valid // parcels that no member needs are ignored, so the keys decide
			}
			altered = !bytes.Equal(got, valid) || err == nil && (!bytes.Equal(h.group, second.group) || !bytes.Equal(h.pairs[0], second.pairs[0]))
		case tunnel:
			valid := message.Body.Bytes
			got := alter(valid)
			if signed {
				got = append(first.sign(alter(valid[:encapsulation]), "tunnel", h.sid[:], number(0), number(1)), valid[encapsulation+signature:]...)
			}
			altered = !bytes.Equal(got, valid)
			_, err = h.Tunnel(0).Open(&hubwire.Frame{Body: hubwire.Buffer{Bytes: got}})
		}
		if altered != (err != nil) {
			t.Fatalf("altered: %v, but the error is: %v", altered, err)
		}
	})
}

// FuzzMaskedSum sums any values of any type, and alters the result. With forged,
// the hub has a party's keys and makes the tag fit, so any lanes reach the decoders.
func FuzzMaskedSum(f *testing.F) {
	for kind := range uint8(communicator.Float64) {
		f.Add(kind, uint8(0), bytesOf(1.5, -0.25), false, uint16(0), []byte{})
		f.Add(kind, kind, bytesOf(1e300, 1e-30), kind%2 == 0, uint16(7), []byte{0x80})
	}
	w := newWorld(1)
	k := w.keys[0]
	f.Fuzz(func(t *testing.T, which, tier uint8, values []byte, forged bool, place uint16, flips []byte) {
		kind, at := communicator.Int8+communicator.Type(which)%communicator.Float64, Position{Tier: int(tier) % (slowTiers + 1)}
		data := slices.Clone(values[:min(len(values), 512)/kind.Size()*kind.Size()])
		w.begin()
		sum, tag := k.Mask(at, kind, data)
		defer sum.Free()
		result := damage(sum.Bytes, place, flips, 0)
		altered := !bytes.Equal(result, sum.Bytes)
		if forged {
			lanes := slices.Clone(result)
			mask := k.unmask(at, Lane(kind), lanes, hubwire.Tag{})
			if isFloat(kind) {
				lanes, _ = splitRequests(lanes)
			}
			lanes, _ = splitChecksum(kind, lanes, len(data))
			tag = tagOf(k, Lane(kind), lanes).Sub(mask)
		}
		again, err := k.Unmask(at, kind, result, tag, data)
		switch {
		case again != 0 && (again <= at.Tier || again > slowTiers):
			t.Fatalf("tier %d follows tier %d", again, at.Tier)
		case err != nil && !errors.Is(err, errAltered) && !errors.Is(err, ErrOverflow), err != nil && !altered:
			t.Fatal(err)
		case altered && !forged && again == 0 && err == nil:
			t.Fatal("an altered sum passed")
		}
	})
}
