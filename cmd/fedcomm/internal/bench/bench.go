// Package bench times collective calls, and checks their results.
package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/oracle"
)

const (
	fewestCalls = 3
	mostCalls   = 5000
	// From this size up, a barrier keeps one rank's refilling out of another's time.
	barrierFrom = 64 << 10
)

// Options choose what to time.
type Options struct {
	Kind     communicator.Kind
	Type     communicator.Type
	Operator communicator.Operator
	Alloc    bool          // use memory shared with the plugin
	Budget   time.Duration // roughly how long to spend on one size
}

// Result is one size's outcome, the same on every rank.
type Result struct {
	Op           string  `json:"op"`
	Type         string  `json:"type"`
	Bytes        int     `json:"bytes"`
	MedianMicros float64 `json:"median_us"` // the slowest rank's
	Wrong        int64   `json:"wrong"`     // elements, over all ranks, after the warm-up and after the last call
	Ranks        int     `json:"ranks"`
	Calls        int     `json:"calls"`
	Transport    string  `json:"transport,omitempty"` // of a buffer on a GPU
}

// Measure times calls on a buffer of size bytes, rounded up to whole elements
// and, for an allgather, to equal blocks.
func Measure(ctx context.Context, c *communicator.Comm, o Options, size int) (result Result, err error) {
	call := plan(o, c.Size(), size)
	size = call.Length * call.Type.Size()
	var buf []byte
	if o.Alloc {
		shared, allocErr := communicator.Alloc[byte](c, size)
		if allocErr != nil {
			return result, allocErr
		}
		defer func() { err = errors.Join(err, shared.Free()) }()
		buf = shared.Slice()
	} else {
		buf = make([]byte, size)
	}
	s := oracle.New(call, c.Rank(), c.Size())
	return Time(ctx, c, call, o.Budget, Subject{
		Fill:  func() error { s.Fill(buf); return nil },
		Call:  func() error { return c.Do(ctx, call, buf) },
		Wrong: func() (int, error) { return s.Wrong(buf), nil },
	})
}

func plan(o Options, ranks, size int) communicator.Call {
	call := communicator.Call{Kind: o.Kind, Type: o.Type, Operator: o.Operator, Length: (size + o.Type.Size() - 1) / o.Type.Size()}
	switch o.Kind {
	case communicator.KindBarrier:
		call.Length = 0
	case communicator.KindAllgather:
		call.Length = (call.Length + ranks - 1) / ranks * ranks
	default:
	}
	if o.Kind.PerRank() {
		for rank := range ranks {
			call.Counts = append(call.Counts, call.Length*(rank+1)/ranks-call.Length*rank/ranks)
		}
	}
	return call
}

// Subject is a call to time. Fill restores its input, which the call overwrites.
type Subject struct {
	Fill, Call func() error
	Wrong      func() (int, error)
}

// Time repeats a call for about budget, after a warm-up.
func Time(ctx context.Context, c *communicator.Comm, call communicator.Call, budget time.Duration, s Subject) (Result, error) {
	result := Result{Op: call.Kind.String(), Type: call.Type.String(), Bytes: call.Length * call.Type.Size(), Ranks: c.Size()}
	wrong := []int64{0}
	// repeat returns the slowest rank's median, and checks the last result.
	repeat := func(calls int) (time.Duration, error) {
		times := make([]time.Duration, calls)
		for i := range times {
			err := s.Fill()
			if err == nil && result.Bytes >= barrierFrom {
				err = c.Barrier(ctx)
			}
			start := time.Now()
			if err == nil {
				err = s.Call()
			}
			times[i] = time.Since(start)
			if err != nil {
				return 0, err
			}
		}
		slices.Sort(times)
		median := times[calls/2:][:1]
		if err := communicator.Allreduce(ctx, c, median, communicator.Max); err != nil {
			return 0, err
		}
		n, err := s.Wrong()
		wrong[0] += int64(n)
		return median[0], err
	}
	warmUp := 1
	if result.Bytes <= 1<<20 {
		warmUp = 9
	}
	estimate, err := repeat(warmUp)
	if err != nil {
		return result, err
	}
	result.Calls = min(max(int(budget/max(estimate, 1)), fewestCalls), mostCalls)
	median, err := repeat(result.Calls)
	if err != nil {
		return result, err
	}
	err = communicator.Allreduce(ctx, c, wrong, communicator.Sum)
	result.MedianMicros, result.Wrong = float64(median)/1000, wrong[0]
	return result, err
}
