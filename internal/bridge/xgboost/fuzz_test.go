package xgboost

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost/pb"
)

// FuzzTracker reads a command as given, and again with its greeting and lengths put right.
func FuzzTracker(f *testing.F) {
	framed := func(messages ...[]byte) []byte {
		stream := binary.LittleEndian.AppendUint32(nil, magic)
		for _, message := range messages {
			stream = append(binary.LittleEndian.AppendUint32(stream, uint32(len(message))), message...)
		}
		return stream
	}
	who := []byte(`{"rank":0,"task_id":"","world_size":-1}`)
	for _, text := range []string{`{"cmd":1,"port":40001,"error_port":40002}`, `{"cmd":2}`, `{"cmd":3,"msg":"no","code":5}`, `{"cmd":4,"msg":"[0]\tloss"}`} {
		f.Add(who, []byte(text))
		f.Add(framed(who), framed([]byte(text))[4:])
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		for _, stream := range [][]byte{append(bytes.Clone(first), second...), framed(first, second)} {
			c, err := readCommand(struct {
				io.Reader
				io.Writer
			}{bytes.NewReader(stream), io.Discard})
			if err == nil && c.Cmd == startCommand && (c.Port < 1 || c.Port > 65535) {
				t.Fatalf("%q starts a worker on port %d", stream, c.Port)
			}
		}
	})
}

// FuzzHello checks that two bridges' first words lead to a route, or to an error that names one of them.
func FuzzHello(f *testing.F) {
	comms := commtest.Memory(2)
	f.Cleanup(func() { _ = commtest.Each(2, func(rank int) error { return comms[rank].Close() }) })
	both := []byte(`{"Protocol":2,"Version":"3.2.0","Routes":["direct","federated","rabit"],"AllowPeerVisible":true}`)
	for _, text := range []string{string(both), `{"Protocol":2,"Version":"3.4.1","Routes":["rabit"]}`, `{"Protocol":2}`} {
		f.Add(both, []byte(text))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		route, err := verdict(comms[0], [][]byte{first, second})
		if err != nil {
			if e, ok := errors.AsType[*communicator.Error](err); !ok || e.Rank < 0 {
				t.Fatalf("%v names no rank", err)
			}
		} else if route != directRoute && route != federatedRoute && route != rabitRoute {
			t.Fatalf("the route is %q", route)
		}
	})
}

// FuzzFederatedCall checks the one thing that XGBoost's client relies on: in a world of one, a reply is as long as its request.
func FuzzFederatedCall(f *testing.F) {
	for method := range uint8(4) {
		seed, _ := proto.Marshal(&pb.Request{SendBuffer: make([]byte, 16), DataType: uint32(method % 3), ReduceOperation: 2})
		f.Add(method, seed)
	}
	f.Fuzz(func(t *testing.T, method uint8, message []byte) {
		var r pb.Request
		var broadcast pb.BroadcastRequest
		if proto.Unmarshal(message, &r) != nil || proto.Unmarshal(message, &broadcast) != nil {
			return
		}
		s := server{Bridge: &Bridge{comm: commtest.Memory(1)[0]}}
		defer s.comm.Close()
		s.ctx, s.cancel = context.WithCancelCause(t.Context())
		var reply *pb.Reply
		var err error
		switch method % 4 {
		case 0:
			reply, err = s.Broadcast(s.ctx, &broadcast)
		case 1:
			reply, err = s.Allreduce(s.ctx, &r)
		case 2:
			reply, err = s.Allgather(s.ctx, &r)
		default:
			reply, err = s.AllgatherV(s.ctx, &r)
		}
		if err == nil && len(reply.ReceiveBuffer) != len(r.SendBuffer) {
			t.Fatalf("%d bytes got a reply of %d", len(r.SendBuffer), len(reply.ReceiveBuffer))
		}
	})
}
