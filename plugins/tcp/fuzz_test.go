package tcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
)

// offline returns a rank of three that never dials: each peer seems to have a
// writer already, so frames stay in its queue. Stop waits for all that it started.
func offline(rank int) (b *backend, stop func()) {
	b = newBackend(options{rank: rank, size: 3}, hclog.NewNullLogger())
	for _, p := range b.mesh.peers {
		p.sending = true
	}
	return b, func() {
		b.mesh.endJob(context.Canceled)
		b.tasks.stop()
	}
}

func FuzzFrames(f *testing.F) {
	for _, seed := range []struct {
		kind frameKind
		text string
	}{
		{frameProgress, `{"Missing":[2]}`},
		{frameProgress, `{"Addresses":[{"Host":"a"},{"Address":{"Port":1},"Host":"a","Socket":"@s"},{"Address":{"Host":"::1","Port":2},"Host":"b"}]}`},
		{frameNotice, `{"Failure":{"Code":2,"Rank":1,"Message":"lost\u001b"},"Departed":[2,0,-1,3]}`},
		{frameGroup, `{"Notice":{"From":0,"Cause":{"Code":3,"Rank":2,"Message":"left"}}}`},
		{frameGroup, `{"Probe":{"ID":1,"Call":0,"Path":[2,9]}}`},
		{frameGroup, `{"Report":{"ID":1,"Path":[-1,2],"Blamed":1,"Final":true}}`},
		{frameGoodbye, ``},
	} {
		messages := slices.Concat(encodeFrame(frameMessage, 5, []byte("hello")), encodeFrame(frameCredit, 5, []byte{5, 1, 0, 0}))
		f.Add(messages, byte(seed.kind), seed.text, uint8(0))
		f.Add(encodeFrame(seed.kind, 7, []byte(seed.text)), byte(seed.kind), seed.text, uint8(1))
	}
	// The last body is apart from the stream so that it can change length and still fit its frame.
	f.Fuzz(func(t *testing.T, stream []byte, kind byte, text string, which uint8) {
		rank := int(which % 2)
		b, stop := offline(rank)
		peer := 1 - rank
		stream = slices.Concat(stream, encodeFrame(frameKind(kind), 7, []byte(text)))
		b.mesh.detach(b.mesh.peers[peer], deadEnd{}, b.mesh.read(peer, bytes.NewReader(stream)))
		stop()

		members := b.mesh.members
		if !members.left[peer] || members.left[rank] {
			t.Errorf("after the link's end, the peer has left: %v; this rank has left: %v", members.left[peer], members.left[rank])
		}
		if members.failure != nil && strings.Contains(members.failure.Message, "\x1b") {
			t.Errorf("the failure %q could drive a terminal", members.failure.Message)
		}
		for _, messages := range b.boxes[peer].inbox {
			for _, message := range messages {
				if len(message) > communicator.MaxMessage || !bytes.Contains(stream, message) {
					t.Errorf("a message of %d bytes is too long, or was never sent", len(message))
				}
			}
		}
	})
}

func TestFramesPastTheLimitsEndTheLink(t *testing.T) {
	longest := encodeFrame(frameMessage, 1, make([]byte, communicator.MaxMessage))
	for want, stream := range map[string][]byte{
		"a frame of 4294967295 bytes": append(encodeFrame(frameNotice, 0, nil)[:frameHead-4], 0xff, 0xff, 0xff, 0xff),
		"a frame of 262145 bytes":     encodeFrame(frameMessage, 1, make([]byte, communicator.MaxMessage+1)),
		"than its window allows":      bytes.Repeat(longest, window/communicator.MaxMessage+1),
		"makes no sense":              encodeFrame(frameCredit, 1, nil),
	} {
		b, stop := offline(0)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if err := b.mesh.read(1, bytes.NewReader(stream)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; took > 64<<20 {
			t.Errorf("refusing with %q took %d bytes", want, took)
		}
		stop()
	}
}

// FuzzStore makes a request of rank 0, passes the reply to the rank that asked, and reads the key back.
func FuzzStore(f *testing.F) {
	f.Add(`{"Set":true,"Key":"aWQ=","Value":"AAEC"}`)
	f.Add(`{"Key":"a25vd24="}`)
	f.Add(`{"Set":true,"Key":"","Value":null}`)
	f.Fuzz(func(t *testing.T, text string) {
		server, stopServer := offline(0)
		defer stopServer()
		if err := server.Set(t.Context(), "known", []byte("value")); err != nil {
			t.Fatal(err)
		}
		const number = 3
		_ = server.mesh.read(1, bytes.NewReader(encodeFrame(frameRequest, number, []byte(text)))) // the stream ends with no goodbye
		var r request
		if json.Unmarshal([]byte(text), &r) != nil {
			return
		}
		if !r.Set && string(r.Key) != "known" {
			return // that waits until the job ends
		}
		server.tasks.running.Wait()

		client, stopClient := offline(1)
		defer stopClient()
		client.replies[number] = nil
		if err := client.mesh.read(0, &server.mesh.peers[1].queue); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		reply := client.replies[number]
		if reply == nil || (reply.Problem != "") != (r.Set && keyvalue.Check(string(r.Key), r.Value) != nil) {
			t.Fatalf("got the reply %+v", reply)
		}
		if !r.Set && string(reply.Value) != "value" {
			t.Errorf("got the value %q", reply.Value)
		} else if r.Set && reply.Problem == "" {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if got, err := server.Get(ctx, string(r.Key)); err != nil || !bytes.Equal(got, r.Value) {
				t.Errorf("the store holds %q, error %v; want %q", got, err, r.Value)
			}
		}
	})
}

// deadEnd is a connection that carries nothing. Like one to a rank's Unix socket, it has no IP address.
type deadEnd struct{ net.Conn }

func (deadEnd) Close() error                          { return nil }
func (deadEnd) RemoteAddr() net.Addr                  { return &net.UnixAddr{Name: "@", Net: "unix"} }
func (deadEnd) SyscallConn() (syscall.RawConn, error) { return nil, errors.ErrUnsupported }

// FuzzHello gives a rank two hellos from diallers that have proved the token.
func FuzzHello(f *testing.F) {
	const joining = `{"Purpose":"join","From":1,"Size":3,"Address":{"Address":{"Port":9},"Host":"a","Socket":"@s"}}`
	for _, text := range []string{
		joining,
		`{"Purpose":"join","From":2,"Size":3,"Failure":{"Code":9,"Rank":2,"Message":"no port"}}`,
		`{"Purpose":"join","From":5,"Size":6}`,
		`{"Purpose":"check","From":1,"Size":3}`,
		`{"Purpose":"probe","From":0,"To":1,"Size":3,"Generation":"g"}`,
		`{"Purpose":"control","From":2,"To":1,"Size":3,"Generation":"g"}`,
		`{"Purpose":"data","From":2,"Size":3,"Generation":"g","Group":7}`,
	} {
		f.Add(joining, text, uint8(0))
		f.Add(text, text, uint8(1))
	}
	f.Fuzz(func(t *testing.T, first, second string, which uint8) {
		b, stop := offline(int(which % 2))
		defer stop()
		d := b.dialer
		d.generation = "g"
		b.tasks.stop() // so that it starts nothing, and tries no address from a hello
		joined := map[int]bool{}
		for _, text := range []string{first, second} {
			var h hello
			if json.Unmarshal([]byte(text), &h) != nil {
				continue
			}
			agreed := false
			_ = b.route(deadEnd{}, h, func() error { agreed = true; return nil }) // a refusal is as good
			other := h.From >= 0 && h.From < d.size && h.From != d.rank
			switch {
			case !agreed || h.Purpose == toCheck:
			case h.Purpose == toJoin && d.rank == 0:
				if !other || h.Size != d.size || joined[h.From] {
					t.Errorf("%+v has joined", h)
				}
				joined[h.From] = true
			case !other || h.To != d.rank || h.Generation != d.generation:
				t.Errorf("%+v was let in", h)
			}
		}
	})
}
