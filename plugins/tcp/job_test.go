package tcp_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
)

type settings = map[string]string

func freeAddress(t testing.TB, host string) string {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// A connection that this end closes first leaves the port in TIME_WAIT. Rank 0 can
	// still bind it, but Linux will not give it to a rank that asks for any port.
	client, err := net.DialTimeout("tcp", listener.Addr().String(), 10*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	return listener.Addr().String()
}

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
		"communicator": "tcp", "world_size": strconv.Itoa(size), "address": freeAddress(t, "127.0.0.1"),
		"token": "a test's secret", "join_timeout": "60s",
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
		if j.logger = options.Logger; options.Timeout != 0 {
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
