package commtest

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedcomm/fedcomm/communicator"
)

// mismatches has one rank differ in each field of a call, each time in a new group.
func mismatches(ctx context.Context, j *job) error {
	j.faulty = true
	type call = communicator.Call
	reduce := func(t communicator.Type, op communicator.Operator, n int) call {
		return call{Kind: communicator.KindAllreduce, Type: t, Operator: op, Length: n}
	}
	sum := func(n int) call { return reduce(communicator.Float32, communicator.Sum, n) }
	broadcast := func(root, n int) call {
		return call{Kind: communicator.KindBroadcast, Type: communicator.Float32, Root: root, Length: n}
	}
	blocks := func(kind communicator.Kind, counts ...int) call {
		return call{Kind: kind, Type: communicator.Float32, Operator: communicator.Sum, Length: 10, Counts: counts}
	}
	checks := []struct {
		usual, odd call
		words      []string
	}{
		{sum(409600), sum(409598), []string{"409600", "409598"}},
		{sum(3), sum(409600), []string{"of 3 ", "409600"}},
		{sum(409600), sum(0), []string{"409600", "of 0 "}},
		{sum(8), reduce(communicator.Int32, communicator.Sum, 8), []string{"float32", "int32"}},
		{sum(8), reduce(communicator.Float32, communicator.Max, 8), []string{"sum", "max"}},
		{sum(8), broadcast(0, 8), []string{"allreduce", "broadcast"}},
		{sum(0), call{Kind: communicator.KindBarrier}, []string{"allreduce", "barrier"}},
		{broadcast(0, 8), broadcast(3, 8), []string{"root 0", "root 3"}},
		{broadcast(1, 409600), broadcast(2, 409600), []string{"root 1", "root 2"}},
		{blocks(communicator.KindAllgatherv, 1, 2, 3, 4), blocks(communicator.KindAllgatherv, 4, 3, 2, 1), []string{"counts"}},
		{blocks(communicator.KindReduceScatter, 1, 2, 3, 4), blocks(communicator.KindReduceScatter, 1, 2, 4, 3), []string{"counts"}},
	}
	return j.each(func(c *communicator.Comm) error {
		for i, check := range checks {
			g, err := c.Group(ctx, fmt.Sprint("mismatch ", i), everyone(c))
			if err != nil {
				return err
			}
			mine, odd := check.usual, i%c.Size()
			if c.Rank() == odd {
				mine = check.odd
			}
			soon, cancel := promptly(ctx)
			err = g.Do(soon, mine, make([]byte, 4*mine.Length))
			again := g.Barrier(soon)
			cancel()
			words := append([]string{"call 1 ", fmt.Sprint("rank ", odd)}, check.words...)
			if err := errors.Join(expect(err, communicator.ErrMismatch, anyRank, words...), expect(again, communicator.ErrMismatch, anyRank)); err != nil {
				return err
			}
			_ = g.Close() // a failed group may say so again
		}
		return sumRanks(ctx, c)
	})
}

// worldMismatch has ranks close at once, as programs do: the cause must still reach everyone.
func worldMismatch(ctx context.Context, j *job) error {
	j.faulty = true
	ctx, cancel := promptly(ctx)
	defer cancel()
	return j.each(func(c *communicator.Comm) error {
		err := communicator.Allreduce(ctx, c, make([]int64, 100+c.Rank()/2), communicator.Sum)
		_ = c.Close() // a failed world may say so again
		return expect(err, communicator.ErrMismatch, anyRank, "100", "101", "rank 2")
	})
}

// givingUp has rank 1 refuse or cancel a call that the others are waiting in.
func givingUp(ctx context.Context, j *job) error {
	j.faulty = true
	ctx, cancel := promptly(ctx)
	defer cancel()
	ways := []func(g *communicator.Comm) error{
		func(g *communicator.Comm) error {
			return expect(communicator.Allreduce(ctx, g, []float64{1}, communicator.Xor), communicator.ErrUnsupported, anyRank, "xor", "float64")
		},
		func(g *communicator.Comm) error {
			return expect(communicator.Broadcast(ctx, g, []float64{1}, 3), communicator.ErrInvalid, anyRank, "root 3")
		},
		func(g *communicator.Comm) error {
			ctx, cancel := context.WithCancel(ctx)
			go func() {
				settle()
				cancel()
			}()
			if err := sumRanks(ctx, g); !errors.Is(err, context.Canceled) {
				return fmt.Errorf("a cancelled call gave: %w", errOrNone(err))
			}
			return nil
		},
	}
	return j.each(func(c *communicator.Comm) error {
		for i, giveUp := range ways {
			g, err := c.Group(ctx, fmt.Sprint("giving up ", i), everyone(c))
			if err != nil {
				return err
			}
			// Rank 0 waits in the call. Rank 2 comes only after rank 1 has given up, when
			// its call may still complete with what was sent; the one after it may not.
			switch c.Rank() {
			case 0:
				err = together(func() error { return expect(twoCalls(ctx, g), communicator.ErrAborted, 1, "rank 1") },
					func() error { return c.Barrier(ctx) })
			case 1:
				err = errors.Join(giveUp(g), c.Barrier(ctx))
			default:
				err = errors.Join(c.Barrier(ctx), expect(twoCalls(ctx, g), communicator.ErrAborted, 1, "rank 1"))
			}
			if err != nil {
				return err
			}
		}
		return sumRanks(ctx, c)
	})
}

func twoCalls(ctx context.Context, c *communicator.Comm) error {
	if err := sumRanks(ctx, c); err != nil {
		return err
	}
	return sumRanks(ctx, c)
}
