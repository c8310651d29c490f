package match

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/wire"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/script"
)

// sink frees what it is sent, as a real link does.
type sink struct{ link }

func (*sink) Post(f wire.Frame) { f.Body.Free() }

// No party sends these kinds, so in a script they stand for events.
const drop, tick = wire.KindWelcome, wire.KindStart

func conversations() (all [][]byte) {
	incarnation := func(rank int) []byte { return fmt.Appendf(nil, "%16d", rank) }
	session := fmt.Appendf(nil, "%16d%16d%16d", 0, 1, 2)
	join := func(s []byte, rank int, session []byte, left ...int) []byte {
		return script.Append(s, rank, wire.Join{Purpose: wire.ToWork, Incarnation: incarnation(rank), Session: session, Left: left}.Frame())
	}
	everyone := func(s []byte, size int, frames ...wire.Frame) []byte {
		for _, f := range frames {
			for rank := range 3 {
				s = script.Append(s, size+2-rank, f)
			}
		}
		return s
	}
	open := wire.Frame{Kind: wire.KindOpen, Body: wire.Ranks([]int{0, 1, 2})}
	piece := func(method wire.Method, t communicator.Type, step uint64) wire.Frame {
		body := wire.Concat(wire.AppendParcel(nil, 1, []byte("hi")))
		return wire.Frame{Kind: wire.KindPiece, Method: method, Type: t, Operator: communicator.Sum, Index: step, Ack: step, Body: body}
	}
	end := wire.Frame{Kind: wire.KindEnd, Index: 2, Body: wire.JSON(wire.Cause{Code: communicator.ErrPeerLeft})}
	started := everyone(join(join(join(nil, 0, nil), 1, nil), 2, nil), 0, open)
	for _, size := range []int{0, script.Large} {
		for _, method := range []wire.Method{wire.Reduce, wire.Gather, wire.Route} {
			s := everyone(append([]byte{}, started...), size, piece(method, communicator.Float64, 0), piece(method, communicator.Int32, 1))
			s = script.Append(s, size, wire.Frame{Kind: wire.KindMessage, Peer: 1, Body: wire.Concat([]byte("message"))})
			s = script.Append(join(script.Append(s, 1, wire.Frame{Kind: drop}), 1, session), 1, open)
			s = script.Append(s, 1, wire.Frame{Kind: wire.KindAck, Index: 1})
			all = append(all, everyone(s, 0, wire.Frame{Kind: wire.KindAsk}, end, wire.Frame{Kind: wire.KindLeft}))
		}
	}
	open.Index, open.Ack = 5, 6
	restarted := everyone(join(join(join(nil, 1, nil), 0, session, 2), 1, session), 0, open, piece(wire.Reduce, communicator.Int64, 5))
	return append(all, script.Append(restarted, 0, wire.Frame{Kind: tick, Index: 100}))
}

func FuzzFramesFromParties(f *testing.F) {
	for _, conversation := range conversations() {
		f.Add(conversation)
	}
	federation := Federation{Names: []string{"a", "b", "c"}}
	f.Fuzz(func(t *testing.T, conversation []byte) {
		table := New(Limits{Jobs: 3, Groups: 4, JobMemory: 1 << 20, Memory: 1 << 20, Grace: time.Minute}, hclog.NewNullLogger())
		now, seats := time.Unix(0, 0), [3]*Seat{}
		for sender, frame := range script.Frames(conversation) {
			var join wire.Join
			switch rank := sender % len(seats); {
			case frame.Kind == wire.KindJoin && json.Unmarshal(frame.Body.Bytes, &join) == nil:
				if join.Purpose == wire.ToReport {
					table.Report(federation, rank, join)
				} else if seat, _ := table.Join(now, federation, rank, join, new(sink)); seat != nil {
					seats[rank] = seat
				}
			case frame.Kind == tick:
				now = now.Add(time.Duration(uint8(frame.Index)) * time.Second)
				table.Tick(now)
			case seats[rank] == nil:
			case frame.Kind == drop:
				seats[rank].Drop(now)
			default:
				seats[rank].Receive(now, frame)
			}
		}
		for _, job := range table.Snapshot(now).Jobs {
			if job.BytesHeld < 0 || job.BytesHeld > 1<<20 {
				t.Fatalf("a job holds %d bytes", job.BytesHeld)
			}
		}
		if table.Retire(""); table.held.Load() != 0 || table.running.Load() != 0 {
			t.Fatalf("%d bytes and %d jobs are left", table.held.Load(), table.running.Load())
		}
	})
}
