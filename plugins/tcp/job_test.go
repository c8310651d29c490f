package tcp_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

type settings = map[string]string

// job starts ranks through the factory, each with its own plugin process.
type job struct {
	size   int
	common settings
	own    map[int]settings
	log    record
	logger hclog.Logger
}

func newJob(t testing.TB, size int, common settings) *job {
	j := &job{size: size, own: map[int]settings{}, common: settings{
		"communicator": "tcp", "world_size": strconv.Itoa(size), "address": testenv.FreeAddress(t, "127.0.0.1"),
		"token": "a test's secret, which is long enough", "join_timeout": "60s",
	}}
	maps.Copy(j.common, common)
	j.logger = hclog.New(&hclog.LoggerOptions{Output: &j.log, Level: hclog.Debug})
	return j
}

func (j *job) join(ctx context.Context, rank int) (*communicator.Comm, error) {
	all := maps.Clone(j.common)
	all["rank"] = strconv.Itoa(rank)
	maps.Copy(all, j.own[rank])
	return factory.New(ctx, factory.WithSettings(all), factory.WithLogger(j.logger))
}

// each runs f on every rank, between joining and closing.
func (j *job) each(t testing.TB, f func(c *communicator.Comm) error) {
	t.Helper()
	err := commtest.Each(j.size, func(rank int) error {
		c, err := j.join(t.Context(), rank)
		if err != nil {
			return err
		}
		return errors.Join(f(c), c.Close())
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, &j.log)
	}
}

// refused checks that some ranks, started at once, all fail to join.
func (j *job) refused(t testing.TB, ranks []int, code communicator.Code, words ...string) {
	t.Helper()
	err := commtest.Each(len(ranks), func(i int) error {
		c, err := j.join(t.Context(), ranks[i])
		if err == nil {
			_ = c.Close()
		}
		return expect(err, code, words...)
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, &j.log)
	}
}

// connect is the conformance suite's view of jobs that prepare has adjusted.
func connect(t *testing.T, prepare func(j *job)) commtest.Connect {
	return func(ctx context.Context, size int, options communicator.Options) ([]commtest.Member, error) {
		j := newJob(t, size, nil)
		j.logger = options.Logger
		if options.Timeout != 0 {
			j.common["timeout"] = options.Timeout.String()
		}
		prepare(j)
		members := make([]commtest.Member, size)
		return members, commtest.Each(size, func(rank int) (err error) {
			members[rank].Comm, err = j.join(ctx, rank)
			return err
		})
	}
}

// sum checks that ranks holding 1, 2, 3 ... get their total.
func sum(ctx context.Context, c *communicator.Comm) error {
	buf, n := []int64{int64(c.Rank() + 1)}, int64(c.Size())
	err := communicator.Allreduce(ctx, c, buf, communicator.Sum)
	if err == nil && buf[0] != n*(n+1)/2 {
		return fmt.Errorf("the sum of 1 to %d is %d", n, buf[0])
	}
	return err
}

func expect(err error, code communicator.Code, words ...string) error {
	if !errors.Is(err, code) {
		return errors.Join(fmt.Errorf("want error: %w", code), err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("want %q in the error: %w", word, err)
		}
	}
	return nil
}

type record struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *record) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *record) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}
