package federated_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// A world's steps are two of the handshake, its first barrier, and then the calls.
const (
	helloStep = iota
	envelopeStep
	_
	firstStep
)

// Each workload makes a call of two steps, and reports errWrong for a wrong value.
var workloads = map[string]func(ctx context.Context, c *communicator.Comm) error{
	"int64 sum": func(ctx context.Context, c *communicator.Comm) error { return sum(ctx, c, 8192+100, 0) },
	"float64 sum": func(ctx context.Context, c *communicator.Comm) error {
		buf := slices.Repeat([]float64{1.5}, 8192+100)
		return verdict(communicator.Allreduce(ctx, c, buf, communicator.Sum), buf, 4.5)
	},
	"max": func(ctx context.Context, c *communicator.Comm) error {
		buf := slices.Repeat([]int32{int32(c.Rank())}, 65536+100)
		return verdict(communicator.Allreduce(ctx, c, buf, communicator.Max), buf, 2)
	},
	"broadcast": func(ctx context.Context, c *communicator.Comm) error {
		buf := slices.Repeat([]int32{int32(c.Rank())}, 65536+100)
		return verdict(communicator.Broadcast(ctx, c, buf, 1), buf, 1)
	},
}

func verdict[T comparable](err error, buf []T, right T) error {
	if err == nil && slices.ContainsFunc(buf, func(x T) bool { return x != right }) {
		return errWrong
	}
	return err
}

// wantCaught checks that no party got a wrong value, and that every party heard of the tampering.
func wantCaught(t *testing.T, comms []*communicator.Comm, work func(context.Context, *communicator.Comm) error) {
	t.Helper()
	ctx := bounded(t)
	_ = each(comms, func(c *communicator.Comm) error {
		var err error
		for i := 0; i < 3 && err == nil; i++ { // a party that got a sound result hears in its next call
			err = work(ctx, c)
		}
		want(t, err, communicator.ErrTampered, "the hub has altered data")
		return nil
	})
}

func TestAHubThatAltersACallIsCaught(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const step = firstStep + 3 // the second step of the second call
	replace := func(f *hubwire.Frame, with hubwire.Frame) { f.Body, f.Tag = with.Body, with.Tag }
	type attack struct {
		kind   hubwire.Kind
		victim int // or -1 for all
		change func(f *hubwire.Frame, record, otherJob []seen)
	}
	attacks := map[string]attack{
		"flips a low bit":     {hubwire.KindResult, -1, func(f *hubwire.Frame, _, _ []seen) { f.Body.Bytes[8] ^= 1 }},
		"flips a top bit":     {hubwire.KindResult, -1, func(f *hubwire.Frame, _, _ []seen) { f.Body.Bytes[15] ^= 0x80 }},
		"flips the last bit":  {hubwire.KindResult, -1, func(f *hubwire.Frame, _, _ []seen) { f.Body.Bytes[len(f.Body.Bytes)-1] ^= 0x80 }},
		"cuts a result short": {hubwire.KindResult, -1, func(f *hubwire.Frame, _, _ []seen) { f.Body.Bytes = f.Body.Bytes[8:] }},
		"drops a share":       {hubwire.KindPiece, 1, func(f *hubwire.Frame, _, _ []seen) { clear(f.Body.Bytes); f.Tag = hubwire.Tag{} }},
		"counts a share twice": {hubwire.KindPiece, 1, func(f *hubwire.Frame, _, _ []seen) {
			communicator.Sum.Kernel(communicator.Uint64)(f.Body.Bytes, f.Body.Bytes, f.Body.Bytes)
			f.Tag = f.Tag.Add(f.Tag)
		}},
		"repeats an earlier share":  {hubwire.KindPiece, 1, func(f *hubwire.Frame, r, _ []seen) { replace(f, find(r, 1, hubwire.KindPiece, step-2)) }},
		"replays an earlier result": {hubwire.KindResult, 0, func(f *hubwire.Frame, r, _ []seen) { replace(f, find(r, 0, hubwire.KindResult, step-2)) }},
		"moves a chunk":             {hubwire.KindResult, 0, func(f *hubwire.Frame, r, _ []seen) { replace(f, find(r, 0, hubwire.KindResult, step-1)) }},
		"splices two jobs":          {hubwire.KindResult, -1, func(f *hubwire.Frame, _, r []seen) { replace(f, find(r, 0, hubwire.KindResult, step)) }},
		"gives one party another":   {hubwire.KindResult, 2, func(f *hubwire.Frame, _, _ []seen) { f.Body.Bytes[100]++ }},
		"skips a result":            {hubwire.KindResult, 2, func(f *hubwire.Frame, _, _ []seen) { f.Index++ }},
	}
	for name, work := range workloads {
		s := newSpy(t, 3)
		honest := join(t, s.Files)
		for range 2 {
			must(t, each(honest, func(c *communicator.Comm) error { return work(bounded(t), c) }))
		}
		must(t, closeAll(honest))
		otherJob := s.take()
		for what, a := range attacks {
			// The integer sum meets every attack, and the others one of each sort.
			if name != "int64 sum" && !slices.Contains([]string{"flips the last bit", "drops a share", "moves a chunk", "replays an earlier result"}, what) {
				continue
			}
			t.Run(name+"/"+what, func(t *testing.T) {
				s.take()
				s.set(func(rank int, f *hubwire.Frame) {
					if f.Kind == a.kind && f.Index == step && (a.victim < 0 || rank == a.victim) {
						a.change(f, s.record, otherJob)
					}
				})
				wantCaught(t, join(t, s.Files, "job", what), work)
			})
		}
	}
}

func TestAHubThatMeddlesInTheHandshakeIsCaught(t *testing.T) {
	t.Parallel()
	s := newSpy(t, 3)
	must(t, closeAll(join(t, s.Files)))
	otherJob := s.take()
	for name, meddle := range map[string]func(rank int, f *hubwire.Frame){
		"swaps a key for another": func(rank int, f *hubwire.Frame) {
			if f.Kind == hubwire.KindPiece && f.Index == helloStep && rank == 2 {
				copy(f.Body.Bytes[:1216], find(otherJob, 0, hubwire.KindPiece, helloStep).Body.Bytes)
			}
		},
		"swaps a key for all but its owner": func(rank int, f *hubwire.Frame) {
			if n := len(f.Body.Bytes) / 3; f.Kind == hubwire.KindResult && f.Index == helloStep && rank != 2 {
				copy(f.Body.Bytes[2*n:], find(otherJob, 2, hubwire.KindPiece, helloStep).Body.Bytes)
			}
		},
		"replays the envelopes of another job": func(rank int, f *hubwire.Frame) {
			if f.Kind == hubwire.KindResult && f.Index == envelopeStep {
				f.Body = find(otherJob, rank, hubwire.KindResult, envelopeStep).Body
			}
		},
		"withholds the envelopes": func(_ int, f *hubwire.Frame) {
			if f.Kind == hubwire.KindResult && f.Index == envelopeStep {
				f.Body.Bytes = nil
			}
		},
		"starts another job": func(rank int, f *hubwire.Frame) {
			if f.Kind == hubwire.KindStart {
				f.Body = find(otherJob, rank, hubwire.KindStart, 0).Body
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s.set(meddle)
			comms, err := tryJoin(t, s.Files, "job", name)
			want(t, err, communicator.ErrTampered)
			if slices.ContainsFunc(comms, func(c *communicator.Comm) bool { return c != nil }) {
				t.Error("a party joined")
			}
		})
	}
}

func TestAHubCannotSwitchMasksOff(t *testing.T) {
	t.Parallel()
	s, ctx := newSpy(t, 2), bounded(t)
	s.set(func(_ int, f *hubwire.Frame) {
		var join hubwire.Join
		if f.Kind == hubwire.KindJoin && json.Unmarshal(f.Body.Bytes, &join) == nil {
			join.Masked = false
			*f = join.Frame()
		}
	})
	other := background(func() error {
		_, err := connect(ctx, s.Files, 1, nil, "secure_aggregation", "off")
		return err
	})
	_, err := connect(ctx, s.Files, 0, nil)
	want(t, err, nil)
	want(t, other(), nil)
	if slices.ContainsFunc(s.take(), func(f seen) bool { return f.rank == 0 && f.Kind == hubwire.KindPiece && f.Index > helloStep }) {
		t.Error("the party with masks on sent more than its hello")
	}
}

func TestAHubCannotBlameThePartiesForAMismatchThatItMade(t *testing.T) {
	t.Parallel()
	s := newSpy(t, 3)
	s.set(func(rank int, f *hubwire.Frame) {
		if f.Kind == hubwire.KindPiece && f.Index == firstStep && rank == 1 {
			f.Call[8]++
		}
	})
	wantCaught(t, join(t, s.Files), workloads["int64 sum"])
}

func TestAHubThatAltersMessagesIsCaught(t *testing.T) {
	t.Parallel()
	s := newSpy(t, 3)
	for name, change := range map[string]func(f *hubwire.Frame){
		"flips a bit":     func(f *hubwire.Frame) { f.Body.Bytes[0] ^= 1 },
		"changes the tag": func(f *hubwire.Frame) { f.Stream++ },
		"drops one":       func(f *hubwire.Frame) { f.Kind = 0 },
		"replays one":     func(f *hubwire.Frame) { f.Body = find(s.record, 0, hubwire.KindMessage, 1).Body },
	} {
		t.Run(name, func(t *testing.T) {
			s.take()
			s.set(func(rank int, f *hubwire.Frame) {
				if f.Kind == hubwire.KindMessage && rank == 1 && f.Index == 2 {
					change(f)
				}
			})
			comms, ctx := join(t, s.Files, "job", name), bounded(t)
			for i := range byte(4) {
				_ = communicator.Send(ctx, comms[0], []byte{i}, 1, 0) // the last may hear of the failure
			}
			var err error
			for i := byte(0); err == nil; i++ {
				buf := []byte{0}
				_, err = communicator.Receive(ctx, comms[1], buf, 0, 0)
				err = verdict(err, buf, i)
			}
			want(t, err, communicator.ErrTampered)
		})
	}
}
