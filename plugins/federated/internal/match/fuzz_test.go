package match

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/script"
)

// sink frees what it is sent, as a real link does.
type sink struct{ link }

func (*sink) Post(f hubwire.Frame) { f.Body.Free() }

// No party sends these kinds, so in a script they stand for events.
const drop, tick = hubwire.KindWelcome, hubwire.KindStart

func conversations() (all [][]byte) {
	incarnation := func(rank int) []byte { return fmt.Appendf(nil, "%16d", rank) }
	session := fmt.Appendf(nil, "%16d%16d%16d", 0, 1, 2)
	join := func(s []byte, rank int, session []byte, left ...int) []byte {
		return script.Append(s, rank, hubwire.Join{Purpose: hubwire.ToWork, Incarnation: incarnation(rank), Session: session, Left: left}.Frame())
	}
	everyone := func(s []byte, size int, frames ...hubwire.Frame) []byte {
		for _, f := range frames {
			for rank := range 3 {
				s = script.Append(s, size+2-rank, f)
			}
		}
		return s
	}
	open := hubwire.Frame{Kind: hubwire.KindOpen, Body: hubwire.Ranks([]int{0, 1, 2})}
	piece := func(method hubwire.Method, t communicator.Type, step uint64) hubwire.Frame {
		body := hubwire.Concat(hubwire.AppendParcel(nil, 1, []byte("hi")))
		return hubwire.Frame{Kind: hubwire.KindPiece, Method: method, Type: t, Operator: communicator.Sum, Index: step, Ack: step, Body: body}
	}
	end := hubwire.Frame{Kind: hubwire.KindEnd, Index: 2, Body: hubwire.JSON(hubwire.Cause{Code: communicator.ErrPeerLeft})}
	started := everyone(join(join(join(nil, 0, nil), 1, nil), 2, nil), 0, open)
	for _, size := range []int{0, script.Large} {
		for _, method := range []hubwire.Method{hubwire.Reduce, hubwire.Gather, hubwire.Route} {
			s := everyone(append([]byte{}, started...), size, piece(method, communicator.Float64, 0), piece(method, communicator.Int32, 1))
			s = script.Append(s, size, hubwire.Frame{Kind: hubwire.KindMessage, Peer: 1, Body: hubwire.Concat([]byte("message"))})
			s = script.Append(join(script.Append(s, 1, hubwire.Frame{Kind: drop}), 1, session), 1, open)
			s = script.Append(s, 1, hubwire.Frame{Kind: hubwire.KindAck, Index: 1})
			all = append(all, everyone(s, 0, hubwire.Frame{Kind: hubwire.KindAsk}, end, hubwire.Frame{Kind: hubwire.KindLeft}))
		}
	}
	open.Index, open.Ack = 5, 6
	restarted := everyone(join(join(join(nil, 1, nil), 0, session, 2), 1, session), 0, open, piece(hubwire.Reduce, communicator.Int64, 5))
	return append(all, script.Append(restarted, 0, hubwire.Frame{Kind: tick, Index: 100}))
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
			var join hubwire.Join
			switch rank := sender % len(seats); {
			case frame.Kind == hubwire.KindJoin && json.Unmarshal(frame.Body.Bytes, &join) == nil:
				if join.Purpose == hubwire.ToReport {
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
		table.Retire("")
		if table.held.Load() != 0 || table.running.Load() != 0 {
			t.Fatalf("%d bytes and %d jobs are left", table.held.Load(), table.running.Load())
		}
	})
}
