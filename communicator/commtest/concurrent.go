package commtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

func together(steps ...func() error) error {
	errs := make([]error, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { errs[i] = step() })
	}
	running.Wait()
	return errors.Join(errs...)
}

func groups(ctx context.Context, j *job) error {
	return j.each(func(c *communicator.Comm) error {
		// Overlapping groups, one out of order, one alone, and two that share a name.
		var busy []func() error
		for name, ranks := range map[string][]int{
			"all": {0, 1, 2, 3}, "reversed": {3, 1, 0}, "alone": {2}, "half": {c.Rank() % 2, c.Rank()%2 + 2},
		} {
			if slices.Contains(ranks, c.Rank()) {
				busy = append(busy, func() error { return useGroup(ctx, c, name, ranks) })
			}
		}
		if err := together(append(busy, func() error { return sumRanks(ctx, c) })...); err != nil {
			return err
		}
		if err := useGroup(ctx, c, "all", everyone(c)); err != nil {
			return fmt.Errorf("using a name again: %w", err)
		}
		return stalledGroup(ctx, c)
	})
}

func useGroup(ctx context.Context, c *communicator.Comm, name string, ranks []int) error {
	g, err := c.Group(ctx, name, ranks)
	if err != nil {
		return err
	}
	if g.Size() != len(ranks) || ranks[g.Rank()] != c.Rank() {
		return fmt.Errorf("group %v puts this rank at %d of %d", ranks, g.Rank(), g.Size())
	}
	for root := range g.Size() {
		call := communicator.Call{Kind: communicator.KindBroadcast, Type: communicator.Uint8, Root: root, Length: 1001}
		if err := errors.Join(sumRanks(ctx, g), checkCall(ctx, g, call, make([]byte, call.Length))); err != nil {
			return err
		}
	}
	all, err := communicator.Exchange(ctx, g, make([]int16, c.Rank()))
	if err != nil {
		return err
	}
	if !slices.EqualFunc(all, ranks, func(part []int16, rank int) bool { return len(part) == rank }) {
		return fmt.Errorf("group %v gathered %v", ranks, all)
	}
	if g.Size() > 1 && g.Rank() < 2 {
		inner, err := g.Group(ctx, "inner", []int{1, 0})
		if err != nil {
			return err
		}
		if err := errors.Join(sumRanks(ctx, inner), swap(ctx, inner, 1-inner.Rank(), 0, 100), inner.Close()); err != nil {
			return err
		}
	}
	return g.Close()
}

// stalledGroup has rank 0 hold up a large call in one group while the world goes on.
func stalledGroup(ctx context.Context, c *communicator.Comm) error {
	g, err := c.Group(ctx, "stalled", everyone(c))
	if err != nil {
		return err
	}
	large := func() error {
		call := communicator.Call{Kind: communicator.KindAllreduce, Type: communicator.Int64, Operator: communicator.Sum, Length: 1 << 19}
		return checkCall(ctx, g, call, make([]byte, 8*call.Length))
	}
	small := func() error {
		settle()
		ctx, cancel := promptly(ctx)
		defer cancel()
		return sumRanks(ctx, c)
	}
	if c.Rank() == 0 {
		return errors.Join(small(), large())
	}
	return together(large, small)
}

// content is a message that only one sender, tag and length give.
func content(from, tag, n int) []byte {
	message := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(from), byte(tag), byte(n)}).Read(message) // never fails
	return message
}

func receive(ctx context.Context, c *communicator.Comm, peer, tag, n int) error {
	buf := make([]byte, n+n%2*10)
	got, err := communicator.Receive(ctx, c, buf, peer, tag)
	if err == nil && !bytes.Equal(buf[:got], content(peer, tag, n)) {
		return fmt.Errorf("a message of %d bytes under tag %d arrived changed, with %d", n, tag, got)
	}
	return err
}

func send(ctx context.Context, c *communicator.Comm, peer, tag, n int) error {
	return communicator.Send(ctx, c, content(c.Rank(), tag, n), peer, tag)
}

// swap sends and receives messages of the given lengths, in both directions at once.
func swap(ctx context.Context, c *communicator.Comm, peer, tag int, lengths ...int) error {
	all := func(move func(context.Context, *communicator.Comm, int, int, int) error) func() error {
		return func() error {
			for _, n := range lengths {
				if err := move(ctx, c, peer, tag, n); err != nil {
					c.Abort(err) // or the other direction would wait on
					return err
				}
			}
			return nil
		}
	}
	return together(all(send), all(receive))
}

func messages(ctx context.Context, j *job) error {
	const most = communicator.MaxMessage
	return j.each(func(c *communicator.Comm) error {
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		err := together(
			func() error { return swap(ctx, c, next, 1, 0, 1, 509, most-1, most, most+1, 4<<20+1) },
			func() error { return swap(ctx, c, previous, 1, 0, 1, 509, most-1, most, most+1, 4<<20+1) },
			func() error { return swap(ctx, c, next, 2, slices.Repeat([]int{3, 8}, 50)...) },
			func() error { return swap(ctx, c, previous, 2, slices.Repeat([]int{3, 8}, 50)...) },
			func() error { return sumRanks(ctx, c) },
		)
		if err != nil {
			return err
		}

		// A cancelled receive takes nothing, and harms nothing.
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		if err := receive(brief, c, previous, 3, 5); !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("a receive past its deadline gave: %w", errOrNone(err))
		}
		if err := c.Barrier(ctx); err != nil {
			return err
		}

		// Tags are independent, of each other and of another group's.
		g, err := c.Group(ctx, "twin", everyone(c))
		if err != nil {
			return err
		}
		err = errors.Join(send(ctx, c, next, 3, 5), send(ctx, g, next, 3, 6), send(ctx, c, next, 4, 7),
			receive(ctx, c, previous, 4, 7), receive(ctx, g, previous, 3, 6), receive(ctx, c, previous, 3, 5))
		if err != nil {
			return err
		}

		return together(
			func() error { return errors.Join(send(ctx, c, next, 5, most+9), send(ctx, c, next, 5, 4)) },
			func() error {
				_, err := communicator.Receive(ctx, c, make([]byte, 77), previous, 5)
				return errors.Join(expect(err, communicator.ErrMismatch, previous, fmt.Sprint(most+9), "77"), receive(ctx, c, previous, 5, 4))
			})
	})
}
