package secure

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// Parties of different releases compute these alike. If one must change, raise wire.Version.
func TestTheBytesChangeOnlyWithTheVersion(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	member := roster.Member{Name: "a", Key: key.Public().(ed25519.PublicKey)}
	id := roster.Identity{Roster: &roster.Roster{Hub: member, Parties: []roster.Member{member}}, Key: key}
	h := check(NewHandshake(id, "job", []byte("session"), communicator.Membership{ID: 7, Name: "group", Ranks: []int{0}}))

	secret := func(b byte) []byte { return bytes.Repeat([]byte{b}, secretSize) }
	k := newKeys(0, 3, h.context, secret(1), map[int][]byte{1: secret(2), 2: secret(3)})
	claim := k.Begin((&communicator.Call{Number: 5, Kind: communicator.KindAllreduce}).Header())
	masked := func(at Position, t communicator.Type, data []byte) []byte {
		body, tag := k.Mask(at, t, data)
		return fmt.Appendf(body.Bytes, "%d", tag)
	}
	floats := reduce.Bytes([]float64{1.5, -0.001, 12345.678})
	for name, c := range map[string]struct {
		got  []byte
		want string
	}{
		"signature":   {h.sign([]byte("content"), "hello", h.context[:], number(0)), "373b13d19f3bdbb3"},
		"claim":       {claim.MAC[:], "be57fe282d608a60"},
		"int16":       {masked(Position{Chunk: 1}, communicator.Int16, reduce.Bytes([]int16{1, -2})), "2da5fa3c0169661c"},
		"int64":       {masked(Position{Chunk: 2, Offset: 64}, communicator.Int64, reduce.Bytes([]int64{1, -2})), "7fe36a4ded7ac3fd"},
		"float64":     {masked(Position{Chunk: 3}, communicator.Float64, floats), "b16b45aa4b052c5e"},
		"wider tier":  {masked(Position{Chunk: 3, Tier: 1}, communicator.Float64, floats), "9a434cf6c59f0b5f"},
		"sealed item": {k.Seal(Position{Chunk: 4}, []byte("item")).Bytes, "9b58990965d0c504"},
	} {
		if got := fmt.Sprintf("%.8x", sha256.Sum256(c.got)); got != c.want {
			t.Errorf("%s: the digest is %s, but was %s", name, got, c.want)
		}
	}
}
