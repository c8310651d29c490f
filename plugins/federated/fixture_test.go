package federated_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// want checks an error's kind, unless that is nil, and words of its text.
func want(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Errorf("want an error of kind %v, got: %v", kind, err)
		return
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("want %q in: %v", word, err)
		}
	}
}

// bounded is generous: it catches a hang.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func start(t testing.TB, parties int) localhub.Files {
	return startWith(t, parties, hub.Options{}).Files
}

func startWith(t testing.TB, parties int, options hub.Options) *localhub.Federation {
	t.Helper()
	federation, err := localhub.Start(parties, options)
	must(t, err)
	t.Cleanup(func() { must(t, federation.Close()) })
	return federation
}

// connect joins as one party, inside this process. Further settings come as names and values.
func connect(ctx context.Context, f localhub.Files, rank int, log hclog.Logger, more ...string) (*communicator.Comm, error) {
	settings := map[string]string{"communicator": "federated", "roster": f.Roster, "key": f.Keys[rank], "address": f.Address, "in_process": "on"}
	for i := 0; i < len(more); i += 2 {
		settings[more[i]] = more[i+1]
	}
	if log == nil {
		log = hclog.NewNullLogger()
	}
	return factory.New(ctx, factory.WithSettings(settings), factory.WithLogger(log))
}

// join connects every party, until the test ends.
func join(t testing.TB, f localhub.Files, more ...string) []*communicator.Comm {
	t.Helper()
	comms, err := tryJoin(t, f, more...)
	must(t, err)
	return comms
}

func tryJoin(t testing.TB, f localhub.Files, more ...string) ([]*communicator.Comm, error) {
	ctx, comms := bounded(t), make([]*communicator.Comm, len(f.Keys))
	t.Cleanup(func() { _ = closeAll(comms) })
	return comms, commtest.Each(len(comms), func(rank int) (err error) {
		comms[rank], err = connect(ctx, f, rank, nil, more...)
		return err
	})
}

func each(comms []*communicator.Comm, f func(c *communicator.Comm) error) error {
	return commtest.Each(len(comms), func(rank int) error { return f(comms[rank]) })
}

func closeAll(comms []*communicator.Comm) error {
	return each(comms, func(c *communicator.Comm) error {
		if c == nil {
			return nil
		}
		return c.Close()
	})
}

// errWrong is a wrong result that came with no error.
var errWrong = errors.New("wrong result")

// sum adds n integers that differ by rank, place and seed, and checks the result.
func sum(ctx context.Context, c *communicator.Comm, n, seed int) error {
	buf, size := make([]int64, n), int64(c.Size())
	for i := range buf {
		buf[i] = int64(c.Rank()+1) * int64(i+seed+1)
	}
	if err := communicator.Allreduce(ctx, c, buf, communicator.Sum); err != nil {
		return err
	}
	for i, got := range buf {
		if got != size*(size+1)/2*int64(i+seed+1) {
			return fmt.Errorf("%w: element %d of sum %d is %d", errWrong, i, seed, got)
		}
	}
	return nil
}

func sumAll(t testing.TB, comms []*communicator.Comm, n int) {
	t.Helper()
	ctx := bounded(t)
	must(t, each(comms, func(c *communicator.Comm) error { return sum(ctx, c, n, 0) }))
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(60 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// logbook is a logger that keeps its text.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) logger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: l, Level: hclog.Trace})
}

// server is a hub that can be stopped and started at one address. Stopping it
// closes its sockets with no goodbye, and a new one has none of its state.
type server struct {
	localhub.Files
	t       testing.TB
	options hub.Options
	hub     *hub.Hub
	stop    func()
}

func newServer(t testing.TB, parties int, limits hub.Limits) *server {
	t.Helper()
	address := testenv.FreeAddress(t, "127.0.0.1")
	s := &server{t: t, stop: func() {}}
	var err error
	s.Files, err = localhub.Write(t.TempDir(), address, parties)
	must(t, err)
	s.options = hub.Options{Rosters: []string{s.Roster}, Key: s.HubKey, Limits: limits}
	s.restart()
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *server) serve(listener net.Listener) {
	h, err := hub.New(s.options)
	must(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- h.Serve(ctx, listener) }()
	s.hub, s.stop = h, sync.OnceFunc(func() {
		cancel()
		must(s.t, <-served)
	})
}

func (s *server) restart() {
	s.stop()
	eventually(s.t, "the hub's port is free", func() bool {
		listener, err := net.Listen("tcp", s.Address)
		if err == nil {
			s.serve(listener)
		}
		return err == nil
	})
}

// joinRelayed connects every party through a relay of its own.
func joinRelayed(t testing.TB, f localhub.Files, link wanlink.Link, more ...string) ([]*communicator.Comm, []*wanlink.Relay) {
	t.Helper()
	ctx, comms, relays := bounded(t), make([]*communicator.Comm, len(f.Keys)), make([]*wanlink.Relay, len(f.Keys))
	for rank := range relays {
		var err error
		relays[rank], err = wanlink.Start(f.Address, link)
		must(t, err)
		t.Cleanup(relays[rank].Close)
	}
	t.Cleanup(func() { _ = closeAll(comms) })
	must(t, commtest.Each(len(comms), func(rank int) (err error) {
		comms[rank], err = connect(ctx, f, rank, nil, append([]string{"address", relays[rank].Address()}, more...)...)
		return err
	}))
	return comms, relays
}

// background runs f, and returns a function that waits for its result.
func background(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return sync.OnceValue(func() error { return <-result })
}
