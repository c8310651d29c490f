package relay

import (
	"bytes"
	"io"
	"testing"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// closedLink returns a real link that has been closed, and so drops whatever is posted to it.
func closedLink(f *testing.F) *hubwire.Link {
	federation, err := localhub.Start(3, hub.Options{})
	if err != nil {
		f.Fatal(err)
	}
	defer federation.Close()
	id, err := roster.LoadIdentity(federation.Roster, federation.Keys[0])
	if err != nil {
		f.Fatal(err)
	}
	l, err := dialLink(f.Context(), federation.Address, id, hubwire.ToListen)
	if err != nil {
		f.Fatal(err)
	}
	l.Close()
	return l.Link
}

// Whatever frames a hub sends, an agent holds a bounded number of connections, and each reads only its own bytes.
func FuzzFramesToAnAgent(f *testing.F) {
	const connect, data, hangUp = byte(hubwire.KindConnect), byte(hubwire.KindData), byte(hubwire.KindHangUp)
	f.Add([]byte{connect, 0, 1, 0, connect, 0, 2, 0, data, 0, 1, 'a', data, 0, 2, 'b', hangUp, 0, 1, 9, data, 0, 1, 'c', connect, 0, 1, 0})
	var flood []byte
	for stream := range maxIncoming + 1 {
		flood = append(flood, connect, byte(stream>>8), byte(stream), 0)
	}
	f.Add(flood)
	wire := closedLink(f)

	f.Fuzz(func(t *testing.T, script []byte) {
		l := &link{Link: wire, conns: map[uint64]*conn{}}
		var accepted []*conn
		sent, over := map[uint64][]byte{}, map[uint64]bool{}
		for ; len(script) >= 4; script = script[4:] {
			stream := uint64(script[1])<<8 | uint64(script[2])
			frame := hubwire.Frame{Kind: hubwire.Kind(script[0]), Stream: stream, Index: uint64(script[3]), Body: hubwire.Concat(script[3:4])}
			open := l.conns[stream] != nil && !over[stream]
			if open && frame.Kind == hubwire.KindData {
				sent[stream] = append(sent[stream], script[3])
			}
			if open && frame.Kind == hubwire.KindHangUp {
				over[stream] = true
			}
			l.receive(frame, func(c *conn) { accepted = append(accepted, c) })
			frame.Body.Free()
		}
		if len(accepted) > maxIncoming {
			t.Fatalf("the agent holds %d connections", len(accepted))
		}
		_ = l.end(io.EOF) // it returns its argument
		for _, c := range accepted {
			got, _ := io.ReadAll(c) // the error says only why it ended
			if !bytes.Equal(got, sent[c.stream]) {
				t.Fatalf("connection %d read %q, but was sent %q", c.stream, got, sent[c.stream])
			}
		}
	})
}
