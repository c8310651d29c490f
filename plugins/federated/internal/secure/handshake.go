// Package secure hides a group's values from the hub, and catches a hub that
// alters them. docs/design/secure-aggregation.md gives the protocol and the argument for it.
// It has had no outside audit.
package secure

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

const (
	// wire.Version covers this package too: the hub has compared it before any hello. A change
	// here that does not raise it would look to the parties like a hub that alters data.
	suite = "fedcomm secure aggregation v2: Ed25519, ML-KEM-768+X25519, HKDF-SHA256, AES-256"

	// reach is how many members on each side share a mask with one. Any 2*reach-1
	// members can be taken out of that ring, and it stays connected.
	reach = communicator.MaskNeighbours / 2

	secretSize    = 32
	publicKeySize = 1216
	encapsulation = 1120
	helloSize     = publicKeySize + ed25519.SignatureSize
)

var le = binary.LittleEndian

// transcript encodes a label and fields so that no two lists give the same bytes.
func transcript(label string, fields ...[]byte) []byte {
	var out []byte
	for _, field := range append([][]byte{[]byte(suite), []byte(label)}, fields...) {
		out = append(le.AppendUint32(out, uint32(len(field))), field...)
	}
	return out
}

func number(n int) []byte { return le.AppendUint64(nil, uint64(n)) }

// Handshake makes one group's keys, in two steps through the hub: a gather of
// Hello, then a routing of Envelopes. The group's first sum confirms them.
type Handshake struct {
	id      roster.Identity
	parties []roster.Member
	members communicator.Membership
	context [sha256.Size]byte
	private hpke.PrivateKey
	hello   []byte

	hellos []byte
	sid    [sha256.Size]byte
	group  []byte
	pairs  map[int][]byte
}

// NewHandshake begins a handshake. session holds every party's incarnation,
// this party's own fresh one among them, so nothing signed for another job counts.
func NewHandshake(id roster.Identity, job string, session []byte, members communicator.Membership) (*Handshake, error) {
	private, err := hpke.MLKEM768X25519().GenerateKey()
	if err != nil {
		return nil, err
	}
	h := &Handshake{id: id, parties: id.Parties(), members: members, private: private, pairs: map[int][]byte{}}
	h.context = sha256.Sum256(transcript("context", []byte(id.Roster.Fingerprint()), hubwire.Ranks(id.Selection).Bytes, []byte(job), session,
		le.AppendUint64(nil, members.ID), []byte(members.Name), hubwire.Ranks(members.Ranks).Bytes))
	h.hello = h.sign(private.PublicKey().Bytes(), "hello", h.context[:], number(members.Rank))
	return h, nil
}

// sign appends this party's signature to content.
func (h *Handshake) sign(content []byte, label string, fields ...[]byte) []byte {
	return append(content, ed25519.Sign(h.id.Key, transcript(label, append(fields, content)...))...)
}

// verify returns the content of what member has signed.
func (h *Handshake) verify(member int, signed []byte, label string, fields ...[]byte) ([]byte, error) {
	party, n := h.parties[h.members.Ranks[member]], len(signed)-ed25519.SignatureSize
	if n < 0 || !ed25519.Verify(party.Key, transcript(label, append(fields, signed[:n])...), signed[n:]) {
		return nil, fmt.Errorf("the %s from %s does not bear its signature for this job", label, party.Name)
	}
	return signed[:n], nil
}

// Hello is a fresh public key, signed with the roster's.
func (h *Handshake) Hello() []byte { return h.hello }

// neighbours reports whether two members share a mask.
func (h *Handshake) neighbours(a, b int) bool {
	n := len(h.members.Ranks)
	return a != b && min((a-b+n)%n, (b-a+n)%n) <= reach
}

// writes reports whether one member sends another an envelope.
func (h *Handshake) writes(from, to int) bool {
	return from < to && (from == 0 || h.neighbours(from, to))
}

// encapsulate starts a secret with member, whose hello it checks first.
func (h *Handshake) encapsulate(label string, member int) ([]byte, *hpke.Sender, error) {
	content, err := h.verify(member, h.hellos[member*helloSize:][:helloSize], "hello", h.context[:], number(member))
	if err != nil {
		return nil, nil, err
	}
	public, err := hpke.MLKEM768X25519().NewPublicKey(content)
	if err != nil {
		return nil, nil, err
	}
	return hpke.NewSender(public, hpke.HKDFSHA256(), hpke.AES256GCM(), transcript(label, h.sid[:], number(h.members.Rank), number(member)))
}

// decapsulate opens member's envelope, and returns what follows the encapsulation in it.
// HPKE's base mode does not say who sent it; the signature does.
func (h *Handshake) decapsulate(label string, member int, envelope []byte) (*hpke.Recipient, []byte, error) {
	fields := [][]byte{h.sid[:], number(member), number(h.members.Rank)}
	content, err := h.verify(member, envelope, label, fields...)
	if err != nil {
		return nil, nil, err
	}
	n := min(len(content), encapsulation)
	recipient, err := hpke.NewRecipient(content[:n], h.private, hpke.HKDFSHA256(), hpke.AES256GCM(), transcript(label, fields...))
	return recipient, content[n:], err
}

// Envelopes takes every member's hello, and returns this member's parcels.
func (h *Handshake) Envelopes(hellos []byte) (parcels []byte, err error) {
	me := h.members.Rank
	if len(hellos) != len(h.members.Ranks)*helloSize || !bytes.Equal(hellos[me*helloSize:][:helloSize], h.hello) {
		return nil, errors.New("this party's hello came back changed")
	}
	h.hellos, h.sid = slices.Clone(hellos), sha256.Sum256(transcript("session", h.context[:], hellos))
	if me == 0 {
		h.group = make([]byte, secretSize)
		rand.Read(h.group)
	}
	for to := range h.members.Ranks {
		if !h.writes(me, to) {
			continue
		}
		content, sender, err := h.encapsulate("envelope", to)
		if err == nil && h.neighbours(me, to) {
			h.pairs[to], err = sender.Export("mask", secretSize)
		}
		var sealed []byte
		if err == nil && me == 0 {
			sealed, err = sender.Seal(nil, h.group)
		}
		if err != nil {
			return nil, err
		}
		parcels = hubwire.AppendParcel(parcels, to, h.sign(slices.Concat(content, sealed), "envelope", h.sid[:], number(me), number(to)))
	}
	return parcels, nil
}

// Finish takes the parcels for this member, and returns the group's keys.
func (h *Handshake) Finish(parcels []byte) (*Keys, error) {
	me, envelopes := h.members.Rank, map[int][]byte{}
	if err := hubwire.EachParcel(parcels, len(h.members.Ranks), func(from int, envelope []byte) { envelopes[from] = envelope }); err != nil {
		return nil, err
	}
	for from := range me {
		if !h.writes(from, me) {
			continue
		}
		recipient, sealed, err := h.decapsulate("envelope", from, envelopes[from])
		if err == nil && h.neighbours(from, me) {
			h.pairs[from], err = recipient.Export("mask", secretSize)
		}
		if err == nil && from == 0 {
			h.group, err = recipient.Open(nil, sealed)
		}
		if err != nil {
			return nil, err
		}
	}
	return newKeys(me, len(h.members.Ranks), h.sid, h.group, h.pairs), nil
}
