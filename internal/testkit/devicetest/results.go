package devicetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Conform runs the whole suite as subtests.
func (s Subject) Conform(t *testing.T) {
	for size := 1; size <= 3; size++ {
		t.Run(fmt.Sprintf("results with %d ranks", size), func(t *testing.T) { s.Each(t, size, Results) })
	}
	t.Run("large calls", func(t *testing.T) { s.Each(t, 2, Large) })
	t.Run("methods, streams and extreme values", func(t *testing.T) {
		s.Each(t, 3, func(ctx context.Context, r Rank) error {
			return errors.Join(methods(ctx, r), streamOrder(ctx, r), extremes(ctx, r), r.Host.Close())
		})
	})
	t.Run("groups", func(t *testing.T) { s.Each(t, 3, groups) })
	t.Run("mismatches", func(t *testing.T) { s.Each(t, 2, mismatches) })
	t.Run("bad calls fail their group only", func(t *testing.T) { s.Each(t, 2, badCalls) })
	t.Run("a killed rank", func(t *testing.T) { s.Each(t, 3, killed) })
	t.Run("abort", func(t *testing.T) { s.Each(t, 2, abort) })
	t.Run("close ends a waiting call", func(t *testing.T) { s.Each(t, 2, closeWhileWaiting) })
}

// Results checks every operation, type and operator, at awkward lengths, inside
// one large allocation.
func Results(ctx context.Context, r Rank) error {
	var calls []communicator.Call
	for t := communicator.Int8; t <= communicator.Float64; t++ {
		for op := communicator.Sum; op <= communicator.Xor; op++ {
			if op.Kernel(t) != nil {
				calls = append(calls, r.Call(communicator.KindAllreduce, t, op, 131))
			}
		}
		for _, kind := range []communicator.Kind{communicator.KindBroadcast, communicator.KindReduceScatter, communicator.KindAllgatherv} {
			calls = append(calls, r.Call(kind, t, communicator.Max, 37))
		}
	}
	for kind := communicator.KindAllreduce; kind <= communicator.KindAllgatherv; kind++ {
		for _, length := range []int{0, 1, 4 * r.Host.Size(), 4099} {
			calls = append(calls, r.Call(kind, communicator.Int64, communicator.Sum, length))
		}
	}
	p, err := r.GPU.Alloc(4 << 20)
	for i := 0; i < len(calls) && err == nil; i++ {
		err = r.CheckAt(ctx, calls[i], p+adapter.Pointer(8*i))
	}
	return errors.Join(err, r.GPU.Free(p))
}

// Large makes calls of three pieces or more, so that staging slots are used again.
func Large(ctx context.Context, r Rank) error {
	length := 9<<17 + 5
	for kind := communicator.KindAllreduce; kind <= communicator.KindAllgatherv; kind++ {
		if err := r.Check(ctx, r.Call(kind, communicator.Int64, communicator.Sum, length)); err != nil {
			return err
		}
	}
	return nil
}

func methods(ctx context.Context, r Rank) error {
	me := int32(r.Host.Rank())
	counts, s := []int{1, 0, 2}, adapter.DefaultStream
	for _, c := range []struct {
		want []int32
		call func(buf adapter.Buffer) error
	}{
		{[]int32{3, 33, 63}, func(buf adapter.Buffer) error { return r.Device.Allreduce(ctx, buf, communicator.Sum, s) }},
		{[]int32{1, 11, 21}, func(buf adapter.Buffer) error { return r.Device.Broadcast(ctx, buf, 1, s) }},
		{[]int32{0, 11, 22}, func(buf adapter.Buffer) error { return r.Device.Allgather(ctx, buf, s) }},
		{[]int32{0, 12, 22}, func(buf adapter.Buffer) error { return r.Device.Allgatherv(ctx, buf, counts, s) }},
		{nil, func(buf adapter.Buffer) error {
			mine, err := r.Device.ReduceScatter(ctx, buf, counts, communicator.Sum, s)
			got := make([]int32, mine.Len)
			err = errors.Join(err, r.GPU.Read(reduce.Bytes(got), mine.Pointer))
			if err == nil && !slices.Equal(got, [][]int32{{3}, {}, {33, 63}}[me]) {
				return fmt.Errorf("reduce-scatter gave the block %v", got)
			}
			return err
		}},
	} {
		values := []int32{me, 10 + me, 20 + me}
		if err := Holding(r, values, c.call); err != nil {
			return err
		}
		if c.want != nil && !slices.Equal(values, c.want) {
			return fmt.Errorf("got %v, want %v", values, c.want)
		}
	}
	return nil
}

// streamOrder leaves the input behind a queue of work on the caller's stream.
func streamOrder(ctx context.Context, r Rank) (err error) {
	input := make([]int64, 1<<16)
	input[0] = 7
	unpin, err := r.GPU.Pin(reduce.Bytes(input))
	if err != nil {
		return err
	}
	stream, destroy, err := r.GPU.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Device.Synchronize(ctx, stream), destroy(), unpin()) }()
	values := make([]int64, len(input))
	err = Holding(r, values, func(buf adapter.Buffer) (err error) {
		for range 100 {
			err = errors.Join(err, r.GPU.Upload(buf.Pointer+8, reduce.Bytes(input[1:]), stream))
		}
		return errors.Join(err, r.GPU.Upload(buf.Pointer, reduce.Bytes(input[:1]), stream), r.Device.Allreduce(ctx, buf, communicator.Sum, stream))
	})
	if err == nil && values[0] != 21 {
		return fmt.Errorf("a sum of three 7s that were still on their streams gave %d", values[0])
	}
	return err
}

func extremes(ctx context.Context, r Rank) error {
	nan, inf := math.NaN(), math.Inf(1)
	for op, want := range [][]float64{communicator.Sum: {nan, nan, 6}, communicator.Min: {nan, -inf, 1}, communicator.Max: {nan, inf, 3}} {
		if want == nil {
			continue
		}
		values := [][]float64{{1, inf, 1}, {nan, -inf, 2}, {1, 1, 3}}[r.Host.Rank()]
		err := Holding(r, values, func(buf adapter.Buffer) error {
			return r.Device.Allreduce(ctx, buf, communicator.Operator(op), adapter.DefaultStream)
		})
		if err != nil {
			return err
		}
		if slices.Compare(values, want) != 0 {
			return fmt.Errorf("%v gave %v, want %v", communicator.Operator(op), values, want)
		}
	}
	return nil
}

// groups works in overlapping groups at once, so that ranks meet them in any order.
func groups(ctx context.Context, r Rank) error {
	all := [][]int{{0, 1}, {2, 1}, {2, 0}, {1, 2, 0}}
	err := commtest.Each(len(all), func(i int) error {
		if !slices.Contains(all[i], r.Host.Rank()) {
			return nil
		}
		g, err := r.Group(ctx, "ring", all[i]...)
		for n := 0; n < 10 && err == nil; n++ {
			err = g.Check(ctx, g.Call(communicator.KindAllreduce+communicator.Kind(n%5), communicator.Int32, communicator.Sum, 1001+n))
		}
		if err != nil {
			return err
		}
		return g.Host.Close()
	})
	if err != nil {
		return err
	}
	again, err := r.Group(ctx, "ring", all[3]...)
	if err != nil {
		return err
	}
	return errors.Join(again.Check(ctx, Sum(5)), r.Check(ctx, Sum(5)), r.Host.Close())
}
