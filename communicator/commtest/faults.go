package commtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

const shortTimeout = 3 * time.Second

func repeat(n int, f func() error) error {
	for range n {
		if err := f(); err != nil {
			return err
		}
	}
	return nil
}

// withGroup gives every rank a second group, and returns when all have it.
func (j *job) withGroup(ctx context.Context) ([]*communicator.Comm, error) {
	groups := make([]*communicator.Comm, len(j.members))
	return groups, j.each(func(c *communicator.Comm) (err error) {
		groups[c.Rank()], err = c.Group(ctx, "second", everyone(c))
		return err
	})
}

// allFail checks that a collective, another group's collective and a receive,
// all waiting at once, end with the same cause.
func allFail(ctx context.Context, c, g *communicator.Comm, code communicator.Code, rank int, words ...string) error {
	words = append(words, fmt.Sprint("rank ", rank))
	return together(
		func() error {
			return expect(communicator.Allreduce(ctx, c, make([]int64, 1<<18), communicator.Sum), code, rank, words...)
		},
		func() error { return expect(g.Barrier(ctx), code, rank, words...) },
		func() error { return expect(receive(ctx, c, rank, 0, 1), code, rank, words...) },
	)
}

func abort(ctx context.Context, j *job) error {
	j.faulty = true
	groups, err := j.withGroup(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := promptly(ctx)
	defer cancel()
	return j.each(func(c *communicator.Comm) error {
		if c.Rank() != 1 {
			return allFail(ctx, c, groups[c.Rank()], communicator.ErrAborted, 1, "the disk is full")
		}
		settle()
		c.Abort(errors.New("the disk is full"))
		err := c.Barrier(ctx)
		_ = c.Close() // an aborted world may say so again
		return expect(err, communicator.ErrAborted, 1, "the disk is full")
	})
}

func killed(ctx context.Context, j *job) error {
	j.faulty = true
	groups, err := j.withGroup(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := promptly(ctx)
	defer cancel()
	return j.each(func(c *communicator.Comm) error {
		if c.Rank() != 2 {
			err := allFail(ctx, c, groups[c.Rank()], communicator.ErrPeerLost, 2)
			_ = c.Close() // leaving at once must not shift the blame to this rank
			return err
		}
		settle()
		if err := j.members[2].kill(); err != nil {
			return err
		}
		if err := receive(ctx, c, 0, 0, 1); !errors.Is(err, communicator.ErrPluginDied) && !errors.Is(err, communicator.ErrPeerLost) {
			return fmt.Errorf("the killed rank's own call gave: %w", errOrNone(err))
		}
		return nil
	})
}

func leaveEarly(ctx context.Context, j *job) error {
	j.faulty = true
	ctx, cancel := promptly(ctx)
	defer cancel()
	return j.each(func(c *communicator.Comm) error {
		if err := repeat(10, func() error { return sumRanks(ctx, c) }); err != nil {
			return err
		}
		if c.Rank() == 0 {
			return errors.Join(send(ctx, c, 1, 0, 9), c.Close(), expect(c.Barrier(ctx), communicator.ErrClosed, anyRank))
		}
		if c.Rank() == 1 {
			settle()
			if err := errors.Join(receive(ctx, c, 0, 0, 9), expect(receive(ctx, c, 0, 0, 9), communicator.ErrPeerLeft, 0)); err != nil {
				return err
			}
		}
		// The ranks that remain can still work with each other.
		g, err := c.Group(ctx, "the rest", []int{1, 2})
		if err != nil {
			return err
		}
		return errors.Join(sumRanks(ctx, g), expect(sumRanks(ctx, c), communicator.ErrPeerLeft, 0, "rank 0", "after call 10"))
	})
}

func frozenRank(ctx context.Context, j *job) error {
	j.faulty = true
	if err := j.each(func(c *communicator.Comm) error { return sumRanks(ctx, c) }); err != nil {
		return err
	}
	thaw, err := j.members[3].freeze()
	if err != nil {
		return err
	}
	defer thaw()
	settle()
	ctx, cancel := promptly(ctx)
	defer cancel()
	return Each(3, func(rank int) error {
		err := sumRanks(ctx, j.members[rank].Comm)
		if errors.Is(err, communicator.ErrPeerLost) {
			return expect(err, communicator.ErrPeerLost, 3, "rank 3")
		}
		return expect(err, communicator.ErrTimeout, 3, "rank 3")
	})
}

// skipped has rank 1 stay alive, but never make call 7.
func skipped(ctx context.Context, j *job) error {
	j.faulty = true
	ctx, cancel := promptly(ctx)
	defer cancel()
	err := j.each(func(c *communicator.Comm) error {
		if err := repeat(6, func() error { return sumRanks(ctx, c) }); err != nil || c.Rank() == 1 {
			return err
		}
		return expect(sumRanks(ctx, c), communicator.ErrTimeout, 1, "call 7 ", "allreduce", "rank 1")
	})
	if log := j.log.String(); err == nil && !strings.Contains(log, "rank 1 in call 7 (allreduce") && !strings.Contains(log, "(rank 1) in call 7 (allreduce") {
		return fmt.Errorf("no warning names rank 1 and call 7:\n%s", log)
	}
	return err
}

func closeWhileWaiting(ctx context.Context, j *job) error {
	j.faulty = true
	ctx, cancel := promptly(ctx)
	defer cancel()
	c := j.members[0].Comm
	return together(
		func() error { return expect(c.Barrier(ctx), communicator.ErrClosed, anyRank) },
		func() error { return expect(receive(ctx, c, 1, 0, 1), communicator.ErrClosed, anyRank) },
		func() error {
			settle()
			_ = c.Close() // it may report the call that it cut short
			// The first barrier may complete with what rank 0 had sent.
			return expect(repeat(2, func() error { return j.members[1].Comm.Barrier(ctx) }), communicator.ErrPeerLeft, 0)
		},
	)
}
