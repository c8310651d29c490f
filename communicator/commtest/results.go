package commtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/oracle"
)

// results checks every operation, type and operator, at awkward lengths.
func results(ctx context.Context, j *job) error {
	size := len(j.members)
	chunk := j.members[0].Comm.Info().ChunkSize / 8
	calls := []communicator.Call{{Kind: communicator.KindBarrier, Type: communicator.Uint8}}
	add := func(kind communicator.Kind, t communicator.Type, op communicator.Operator, length int) {
		call := communicator.Call{Kind: kind, Type: t, Operator: op, Length: length, Root: len(calls) % size}
		if kind == communicator.KindAllgather {
			call.Length = (length + size - 1) / size * size
			call.Counts = slices.Repeat([]int{call.Length / size}, size)
		} else if kind.PerRank() {
			call.Counts = uneven(length, size, len(calls))
		}
		calls = append(calls, call)
	}
	for t := communicator.Int8; t <= communicator.Float64; t++ {
		for op := communicator.Sum; op <= communicator.Xor; op++ {
			if op.Kernel(t) != nil {
				add(communicator.KindAllreduce, t, op, 131)
				add(communicator.KindReduceScatter, t, op, 37)
			}
		}
		add(communicator.KindBroadcast, t, 0, 13)
		add(communicator.KindAllgather, t, 0, 13)
		add(communicator.KindAllgatherv, t, 0, 13)
	}
	for kind := communicator.KindAllreduce; kind <= communicator.KindAllgatherv; kind++ {
		for _, length := range []int{0, 1, 2, 7, 509, 4099, chunk - 1, chunk, chunk + 1, 2*chunk + 3} {
			add(kind, communicator.Int64, communicator.Sum, length)
		}
	}
	add(communicator.KindAllreduce, communicator.Float64, communicator.Sum, 9*chunk+5)
	add(communicator.KindAllreduce, communicator.Float32, communicator.Max, 2*chunk+1)
	add(communicator.KindAllreduce, communicator.Int8, communicator.Sum, 8*chunk+1)
	add(communicator.KindReduceScatter, communicator.Float32, communicator.Sum, 2*chunk+1)

	return j.each(func(c *communicator.Comm) error {
		const margin = 64
		shared, err := communicator.Alloc[byte](c, 8*(9*chunk+5)+2*margin)
		if err != nil {
			return err
		}
		for i, call := range calls {
			// Ranks mix shared and ordinary memory in one call.
			n := call.Length*call.Type.Size() + 2*margin
			space := shared.Slice()[:n]
			if (i+c.Rank())%3 != 0 {
				space = make([]byte, n)
			}
			guard := bytes.Repeat([]byte{0xa5}, margin)
			copy(space, guard)
			copy(space[n-margin:], guard)
			if err := checkCall(ctx, c, call, space[margin:n-margin]); err != nil {
				return err
			}
			if !bytes.HasPrefix(space, guard) || !bytes.HasSuffix(space, guard) {
				return fmt.Errorf("%v wrote outside its buffer", call.Header())
			}
		}
		return shared.Free()
	})
}

// uneven splits length among size ranks at seeded points, often leaving some empty.
func uneven(length, size, seed int) []int {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	counts := make([]int, size)
	for _, rank := range random.Perm(size)[1:] {
		if random.IntN(4) > 0 {
			counts[rank] = random.IntN(length + 1)
			length -= counts[rank]
		}
	}
	counts[random.IntN(size)] += length
	return counts
}

func checkCall(ctx context.Context, c *communicator.Comm, call communicator.Call, buf []byte) error {
	s := oracle.New(call, c.Rank(), c.Size())
	s.Fill(buf)
	if err := c.Do(ctx, call, buf); err != nil {
		return err
	}
	if wrong := s.Wrong(buf); wrong > 0 {
		return fmt.Errorf("%v, counts %v: %d elements are wrong", call.Header(), call.Counts, wrong)
	}
	return nil
}

// sameBits sums values whose total depends on the order, with ranks arriving in any order.
func sameBits(ctx context.Context, j *job) error {
	seen := make([][]float64, len(j.members))
	err := j.each(func(c *communicator.Comm) error {
		random := rand.New(rand.NewPCG(uint64(c.Rank()), 0))
		for range 100 {
			time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
			buf := []float64{[]float64{1e16, 1, -1e16, 1}[c.Rank()]}
			if err := communicator.Allreduce(ctx, c, buf, communicator.Sum); err != nil {
				return err
			}
			seen[c.Rank()] = append(seen[c.Rank()], buf[0])
		}
		return nil
	})
	if sums := slices.Compact(slices.Sorted(slices.Values(slices.Concat(seen...)))); err == nil && len(sums) != 1 {
		return fmt.Errorf("one sum gave the results %v", sums)
	}
	return err
}

func extremes(ctx context.Context, j *job) error {
	j.faulty = true
	nan, inf := math.NaN(), math.Inf(1)
	inputs := [][]float64{
		{1e-30, 1e300, nan, inf, inf, 5e-324, 0.5},
		{1e-30, 1e300, 1, 1, -inf, 5e-324, 9},
		{0, 0, 1, 1, 1, 0, 1e6},
	}
	return j.each(func(c *communicator.Comm) error {
		for _, check := range []struct {
			op   communicator.Operator
			want []float64
		}{
			{communicator.Sum, []float64{2e-30, 2e300, nan, inf, nan, 1e-323, 1000009.5}},
			{communicator.Min, []float64{0, 0, nan, 1, -inf, 0, 0.5}},
			{communicator.Max, []float64{1e-30, 1e300, nan, inf, inf, 5e-324, 1e6}},
		} {
			buf := slices.Clone(inputs[c.Rank()])
			if err := communicator.Allreduce(ctx, c, buf, check.op); err != nil {
				return err
			}
			if slices.Compare(buf, check.want) != 0 {
				return fmt.Errorf("%v gave %v, want %v", check.op, buf, check.want)
			}
		}
		signed, unsigned := []int64{math.MinInt64}, []uint64{math.MaxUint64}
		if c.Rank() > 0 {
			signed[0], unsigned[0] = 1, 0
		}
		err := errors.Join(communicator.Allreduce(ctx, c, signed, communicator.Sum), communicator.Allreduce(ctx, c, unsigned, communicator.Sum))
		if err != nil || signed[0] != math.MinInt64+2 || unsigned[0] != math.MaxUint64 {
			return fmt.Errorf("sums at the ends of the range gave %d and %d: %w", signed[0], unsigned[0], errOrNone(err))
		}
		overflow := []int32{math.MaxInt32}
		if err := communicator.Allreduce(ctx, c, overflow, communicator.Sum); err != nil {
			return expect(err, communicator.ErrOverflow, anyRank)
		}
		if overflow[0] != math.MaxInt32-2 {
			return fmt.Errorf("an overflowing sum gave %d, which is neither wrapped nor an error", overflow[0])
		}
		return nil
	})
}
