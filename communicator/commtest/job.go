package commtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
)

// job is the world that one case runs on.
type job struct {
	members []Member
	log     recorder
	faulty  bool // the case broke something on purpose, so Close may fail
}

// each runs f on every rank. The first error aborts the job, so that a wrong
// result on one rank does not leave the others waiting.
func (j *job) each(f func(c *communicator.Comm) error) error {
	return Each(len(j.members), func(rank int) error {
		c := j.members[rank].Comm
		err := f(c)
		if err != nil {
			c.Abort(errors.New("its check failed"))
		}
		return err
	})
}

type recorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

func (r *recorder) logger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: r, Level: hclog.Warn})
}

// anyRank makes expect accept whichever rank is blamed.
const anyRank = -2

// expect checks an error's code, the rank it blames and words of its text.
func expect(err error, code communicator.Code, rank int, words ...string) error {
	e, ok := errors.AsType[*communicator.Error](err)
	if !ok || !errors.Is(err, code) {
		return fmt.Errorf("want error %q, got: %w", code.Error(), errOrNone(err))
	}
	if rank != anyRank && e.Rank != rank {
		return fmt.Errorf("want rank %d at fault, got %d: %w", rank, e.Rank, err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("want %q in the error: %w", word, err)
		}
	}
	return nil
}

func errOrNone(err error) error {
	if err == nil {
		return errors.New("no error")
	}
	return err
}

// promptly bounds something that should not wait for a call's timeout.
func promptly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 20*time.Second, errors.New("still waiting after 20 s"))
}

// settle gives other ranks time to be inside their calls. No check depends on
// it: it only makes the interesting order likely.
func settle() { time.Sleep(100 * time.Millisecond) }

func everyone(c *communicator.Comm) []int {
	ranks := make([]int, c.Size())
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// sumRanks is a small call whose result shows who took part.
func sumRanks(ctx context.Context, c *communicator.Comm) error {
	buf, want := []int64{1 << c.Info().Rank}, int64(0)
	for _, rank := range c.Membership().Ranks {
		want += 1 << rank
	}
	if err := communicator.Allreduce(ctx, c, buf, communicator.Sum); err != nil {
		return err
	}
	if buf[0] != want {
		return fmt.Errorf("the sum of the members' bits is %b, want %b", buf[0], want)
	}
	return nil
}
