package hubwire

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

func encode(f Frame) []byte { return append(f.appendHead(nil), f.Body.Bytes...) }

// FuzzFrame decodes a frame that arrives in parts, and reads its body as every kind of body.
func FuzzFrame(f *testing.F) {
	const size = 5
	for _, frame := range []Frame{
		Join{Purpose: ToWork, Roster: "R", Job: "job", Incarnation: make([]byte, 16), Session: make([]byte, 32), Left: []int{1}}.Frame(),
		{Kind: KindWelcome, Body: JSON(Welcome{Grace: 1, Pieces: map[uint64]uint64{0: 2}, Messages: map[int]uint64{1: 2}})},
		Failure(communicator.Errorf(communicator.ErrAborted, 1, "why")),
		{Kind: KindEnd, Body: JSON(Cause{Code: communicator.ErrMismatch, Witnesses: []Witness{{1, make([]byte, 32), make([]byte, 16)}}})},
		{Kind: KindOpen, Stream: 1 << 63, Body: Ranks([]int{4, 0, 2})},
		{Kind: KindPiece, Method: Route, Index: 1, Tag: Tag{1, 2}, Body: Concat(AppendParcel(AppendParcel(nil, 1, nil), 4, make([]byte, 1100)))},
	} {
		f.Add(encode(frame), uint8(50))
	}
	f.Fuzz(func(t *testing.T, data []byte, part uint8) {
		var parts []io.Reader
		for b := range slices.Chunk(data, 1+int(part)) {
			parts = append(parts, bytes.NewReader(b))
		}
		whole := len(data) >= headSize && int(le.Uint32(data[4:])) <= min(len(data)-headSize, MaxBody)
		frame, err := readFrame(io.MultiReader(parts...), new([headSize]byte))
		if (err == nil) != whole {
			t.Fatalf("%d bytes gave %v", len(data), err)
		} else if err != nil {
			return
		}
		defer frame.Body.Free()
		if again := encode(frame); !bytes.HasPrefix(data, again) {
			t.Fatalf("it encodes as %x", again)
		}

		body := frame.Body.Bytes
		if join, refusal := ReadJoin(frame); refusal == nil &&
			(frame.Kind != KindJoin || frame.Index != Version || len(body) > maxJoin || !slices.Contains([]Purpose{ToWork, ToProbe, ToReport}, join.Purpose)) {
			t.Fatalf("it is taken for the greeting %+v", join)
		}
		if c := ReadCause(body, size).Err(); c.Rank < communicator.NoRank || c.Rank >= size || strings.ContainsAny(c.Message, "\x1b\r\u009b") {
			t.Fatalf("the cause is %#v", c)
		}
		if ranks, err := ReadRanks(body, size); err == nil && (len(ranks) > size || !bytes.Equal(Ranks(ranks).Bytes, body)) {
			t.Fatalf("the ranks are %v", ranks)
		}
		var parcels []byte
		err = EachParcel(body, size, func(member int, content []byte) { parcels = AppendParcel(parcels, member%size, content) })
		if err == nil && !bytes.Equal(parcels, body) {
			t.Fatalf("the parcels encode as %x", parcels)
		}
	})
}
