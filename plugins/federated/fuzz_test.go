package federated

import (
	"context"
	"crypto/ed25519"
	"errors"
	"runtime"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/script"
)

type oneChunk [][]byte

func (oneChunk) Len() int                  { return 1 }
func (c oneChunk) Next() ([][]byte, error) { return c, nil }
func (oneChunk) Release() error            { return nil }

// FuzzFramesFromTheHub feeds a party that is in a call, and has sent a message.
func FuzzFramesFromTheHub(f *testing.F) {
	body := func(n int) hubwire.Buffer { return hubwire.Concat(make([]byte, n)) }
	mismatch := hubwire.Cause{Code: communicator.ErrMismatch, Witnesses: []hubwire.Witness{{Member: 1, Call: make([]byte, 32)}}}
	var conversation []byte
	for _, frame := range []hubwire.Frame{
		{Kind: hubwire.KindWaiting, Body: hubwire.Ranks([]int{1})},
		{Kind: hubwire.KindStart, Body: body(2 * hubwire.IncarnationSize)},
		{Kind: hubwire.KindWaiting, Body: hubwire.Ranks([]int{1})},
		{Kind: hubwire.KindResult, Ack: 1, Body: body(16)},
		{Kind: hubwire.KindAck, Peer: 1, Index: 1},
		{Kind: hubwire.KindMessage, Peer: 1, Body: body(8)},
		{Kind: hubwire.KindMessage, Peer: 1, Index: 1, Method: methodRefund, Body: body(4)},
		{Kind: hubwire.KindEnd, Body: hubwire.JSON(mismatch)},
		{Kind: hubwire.KindForget},
		{Kind: hubwire.KindLeft, Peer: 1},
	} {
		conversation = script.Append(conversation, 0, frame)
	}
	calls := []communicator.Call{
		{Kind: communicator.KindAllreduce, Type: communicator.Int64, Operator: communicator.Sum, Length: 2},
		{Kind: communicator.KindBroadcast, Type: communicator.Int64, Root: 1, Length: 2},
		{Kind: communicator.KindAllgather, Type: communicator.Int64, Length: 2, Counts: []int{1, 1}},
		{Kind: communicator.KindReduceScatter, Type: communicator.Int64, Operator: communicator.Max, Length: 2, Counts: []int{1, 1}},
	}
	for i := range calls {
		f.Add(uint8(i), i == 0, conversation)
		f.Add(uint8(i), false, script.Append(nil, 0, hubwire.Frame{Kind: hubwire.KindResult, Body: body(16)}))
	}
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	member := roster.Member{Name: "a", Key: key.Public().(ed25519.PublicKey)}
	id := roster.Identity{Roster: &roster.Roster{Parties: []roster.Member{member, member}}, Key: key}
	errOver := errors.New("the conversation is over")

	f.Fuzz(func(t *testing.T, which uint8, masked bool, conversation []byte) {
		p := newParty(id, "", "", masked, hclog.NewNullLogger())
		defer p.endLife()
		p.info = communicator.Info{Size: 2, Window: 1}
		clear(p.join.Incarnation)
		opened, _ := p.OpenGroup(t.Context(), communicator.Membership{Ranks: []int{0, 1}})
		g, call, chunk := opened.(*group), calls[int(which)%len(calls)], oneChunk{make([]byte, 16)}
		if call.Counts != nil {
			chunk = oneChunk{make([]byte, 8), make([]byte, 8)}
		}
		_ = p.Send(t.Context(), 1, 0, nil) // with masks there are no keys for it
		ran := make(chan error)
		go func() { ran <- g.Run(context.Background(), &call, chunk) }()
		for p.mu.Lock(); g.pieces.len() == 0; p.mu.Lock() {
			p.mu.Unlock()
			runtime.Gosched()
		}
		for _, frame := range script.Frames(conversation) {
			if err := p.receive(frame); err != nil {
				p.abandon(p.tampered(err))
			}
			frame.Body.Free()
		}
		p.fail(errOver)
		unread, pending := p.unread, p.peer(1).pending
		p.mu.Unlock()
		if err := <-ran; masked && (err == nil || unread > 0) {
			t.Fatal("a party with masks on took what no party had signed")
		}
		if unread < 0 || pending < 0 {
			t.Fatalf("%d bytes are unread, and %d pending", unread, pending)
		}
	})
}
