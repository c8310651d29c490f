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
	"github.com/fedcomm/fedcomm/internal/keyvalue"
)

// offline returns a rank of three that never dials: each peer seems to have a
// writer already, so frames stay in its queue. Stop waits for all that it started.
func offline(rank int) (b *backend, stop func()) {
	b = newBackend(options{rank: rank, size: 3}, hclog.NewNullLogger())
	for _, p := range b.peers {
		p.sending = true
	}
	return b, func() {
		b.cancel(context.Canceled)
		b.end()
		b.running.Wait()
	}
}

func noteFrame(text string) []byte { return frame(frameNote, 0, []byte(text)) }

func FuzzFrames(f *testing.F) {
	for _, text := range []string{
		`{"Missing":[2]}`,
		`{"Cards":[{"Host":"a"},{"Address":{"Port":1},"Host":"a","Socket":"@s"},{"Address":{"Host":"::1","Port":2},"Host":"b"}]}`,
		`{"Failure":{"Code":2,"Rank":1,"Message":"lost\u001b"},"Departed":[2,0,-1,3]}`,
		`{"Group":7,"News":{"Notice":{"From":0,"Cause":{"Code":3,"Rank":2,"Message":"left"}}}}`,
		`{"News":{"Probe":{"ID":1,"Call":0,"Path":[2,9]}}}`,
		`{"News":{"Report":{"ID":1,"Path":[-1,2],"Blamed":1,"Final":true}}}`,
		`{"Goodbye":true}`,
	} {
		f.Add(slices.Concat(frame(frameMessage, 5, []byte("hello")), frame(frameCredit, 5, []byte{5, 1, 0, 0})), text, uint8(0))
		f.Add(noteFrame(text), text, uint8(1))
	}
	// The note is apart from the stream so that it can change length and still fit its frame.
	f.Fuzz(func(t *testing.T, stream []byte, text string, which uint8) {
		rank := int(which % 2)
		b, stop := offline(rank)
		p := b.peers[1-rank]
		stream = slices.Concat(stream, noteFrame(text))
		err := b.read(p, bytes.NewReader(stream))
		b.mu.Lock()
		b.hungUp(p, err)
		b.mu.Unlock()
		stop()

		if !p.left || b.peers[rank].left {
			t.Errorf("after the link's end, the peer has left: %v; this rank has left: %v", p.left, b.peers[rank].left)
		}
		if b.failure != nil && strings.Contains(b.failure.Message, "\x1b") {
			t.Errorf("the failure %q could drive a terminal", b.failure.Message)
		}
		for _, messages := range p.inbox {
			for _, message := range messages {
				if len(message) > communicator.MaxMessage || !bytes.Contains(stream, message) {
					t.Errorf("a message of %d bytes is too long, or was never sent", len(message))
				}
			}
		}
	})
}

func TestFramesPastTheLimitsEndTheLink(t *testing.T) {
	longest := frame(frameMessage, 1, make([]byte, communicator.MaxMessage))
	for want, stream := range map[string][]byte{
		"a frame of 4294967295 bytes": append(frame(frameNote, 0, nil)[:frameHead-4], 0xff, 0xff, 0xff, 0xff),
		"a frame of 262145 bytes":     frame(frameMessage, 1, make([]byte, communicator.MaxMessage+1)),
		"than its window allows":      bytes.Repeat(longest, window/communicator.MaxMessage+1),
		"makes no sense":              frame(frameCredit, 1, nil),
	} {
		b, stop := offline(0)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if err := b.read(b.peers[1], bytes.NewReader(stream)); err == nil || !strings.Contains(err.Error(), want) {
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
	f.Add(`{"ID":1,"Set":true,"Key":"aWQ=","Value":"AAEC"}`)
	f.Add(`{"ID":2,"Key":"a25vd24="}`)
	f.Add(`{"ID":3,"Set":true,"Key":"","Value":null,"Problem":"none"}`)
	f.Fuzz(func(t *testing.T, text string) {
		server, stopServer := offline(0)
		defer stopServer()
		if err := server.Set(t.Context(), "known", []byte("value")); err != nil {
			t.Fatal(err)
		}
		text = `{"Request":` + text + `}`
		_ = server.read(server.peers[1], bytes.NewReader(noteFrame(text))) // the stream ends with no goodbye
		var n note
		if json.Unmarshal([]byte(text), &n) != nil || n.Request == nil || n.Goodbye || n.News != nil || n.Failure != nil || n.Departed != nil {
			return
		}
		r := *n.Request
		if !r.Set && string(r.Key) != "known" {
			return // that waits until the job ends
		}
		server.running.Wait()

		client, stopClient := offline(1)
		defer stopClient()
		client.requests[r.ID] = nil
		if err := client.read(client.peers[0], &server.peers[1].queue); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		reply := client.requests[r.ID]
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
	const joining = `{"Purpose":"join","From":1,"Size":3,"Card":{"Address":{"Port":9},"Host":"a","Socket":"@s"}}`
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
		b.generation = "g"
		b.end() // so that it starts nothing, and tries no address on a card
		b.mu.Lock()
		defer b.mu.Unlock()
		joined := map[int]bool{}
		for _, text := range []string{first, second} {
			var h hello
			if json.Unmarshal([]byte(text), &h) != nil {
				continue
			}
			agreed := false
			_ = b.route(deadEnd{}, h, func() error { agreed = true; return nil }) // a refusal is as good
			other := h.From >= 0 && h.From < b.size && h.From != b.rank
			switch {
			case !agreed || h.Purpose == toCheck:
			case h.Purpose == toJoin && b.rank == 0:
				if !other || h.Size != b.size || joined[h.From] {
					t.Errorf("%+v has joined", h)
				}
				joined[h.From] = true
			case !other || h.To != b.rank || h.Generation != b.generation:
				t.Errorf("%+v was let in", h)
			}
		}
	})
}
