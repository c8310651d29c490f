package hubwire

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// Both ends share this code, so no other test would notice a change to the format.
func TestTheEncodingChangesOnlyOnPurpose(t *testing.T) {
	frame := Frame{
		Kind: KindPiece, Method: Route, Type: 4, Operator: 5, Peer: 6, Credit: 7, Stream: 8, Index: 9, Ack: 10,
		Claim: Claim{communicator.Header{0: 11, 31: 12}, [16]byte{0: 13, 15: 14}}, Tag: Tag{15, 16},
		Body: Concat(AppendParcel(nil, 17, []byte{18}), Ranks([]int{19, 20}).Bytes),
	}
	kinds := []byte{
		byte(KindJoin), byte(KindWelcome), byte(KindFail), byte(KindStart), byte(KindAway), byte(KindOpen), byte(KindPiece), byte(KindResult),
		byte(KindEnd), byte(KindForget), byte(KindMessage), byte(KindAck), byte(KindLeft), byte(KindAsk), byte(KindWaiting),
		byte(Reduce), byte(Gather), byte(Route),
	}
	text := func(body any) string { return string(JSON(body).Bytes) }
	for _, c := range []struct{ got, want string }{
		{hex.EncodeToString(encode(frame)), "07030405" + "0b000000" + "06000000" + "07000000" +
			"0800000000000000" + "0900000000000000" + "0a00000000000000" +
			"0b" + strings.Repeat("00", 30) + "0c" + "0d" + strings.Repeat("00", 14) + "0e" +
			"0f00000000000000" + "1000000000000000" + "11000100000012" + "13001400"},
		{hex.EncodeToString(kinds), "0102030405060708090a0b0c0d0e0f" + "010203"},
		{linkProtocol, "fedcomm"},
		{text([]Purpose{ToWork, ToProbe, ToReport}), `["work","probe","report"]`},
		{
			text(Join{Purpose: ToWork, Roster: "R", Job: "j", Parties: []int{0, 2}, Masked: true, Incarnation: []byte{1}, Session: []byte{2}, Left: []int{3}}),
			`{"purpose":"work","roster":"R","job":"j","parties":[0,2],"masked":true,"incarnation":"AQ==","session":"Ag==","left":[3]}`,
		},
		{
			text(Welcome{Grace: time.Second, Pieces: map[uint64]uint64{1: 2}, Messages: map[int]uint64{3: 4}}),
			`{"grace_ns":1000000000,"pieces":{"1":2},"messages":{"3":4}}`,
		},
		{
			text(Cause{Code: communicator.ErrMismatch, Rank: 2, Message: "m", Witnesses: []Witness{{3, []byte{1}, []byte{2}}}}),
			`{"code":1,"rank":2,"message":"m","witnesses":[{"member":3,"call":"AQ==","mac":"Ag=="}]}`,
		},
	} {
		if c.got != c.want {
			t.Errorf("got  %s\nwant %s", c.got, c.want)
		}
	}
}
