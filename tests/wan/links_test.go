package wan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func TestCutAtAnyPointOfACallIsCountedOnce(t *testing.T) {
	t.Parallel()
	s := newStudy(t)
	clean := s.newJob(t, soundLink).train()
	for name, c := range map[string]struct {
		direction wanlink.Direction
		into      int64
	}{"before the request": {wanlink.Up, 0}, "in the upload": {wanlink.Up, 8000}, "before the reply": {wanlink.Down, 0}, "in the reply": {wanlink.Down, 8000}} {
		t.Run(name, func(t *testing.T) {
			var victim atomic.Pointer[wanlink.Relay]
			var once sync.Once
			j := s.newJob(t, func(rank int) wanlink.Link {
				return wanlink.Link{Watch: func(d wanlink.Direction, n int, _ int64) {
					// The first large delivery opens a histogram, or its sum.
					if r := victim.Load(); rank == 1 && d == c.direction && n > 16<<10 {
						once.Do(func() { r.After(d, c.into, r.Cut) })
					}
				}}
			})
			victim.Store(j.relays[1])
			j.expect(clean)
			if j.relays[1].Counts().Connections != 2 {
				t.Errorf("want one reconnection; the relay counted %+v", j.relays[1].Counts())
			}
		})
	}
}

func newRelay(t *testing.T, target string, link wanlink.Link) *wanlink.Relay {
	r, err := wanlink.Start(target, link)
	check(t, err)
	t.Cleanup(r.Close)
	return r
}

func newFederation(t *testing.T, n int) *localhub.Federation {
	f, err := localhub.Start(n, hub.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

// join joins each party with its own further settings. Without in_process, a
// plugin process serves it, with environment.
func join(t *testing.T, files localhub.Files, environment []string, more ...map[string]string) []*communicator.Comm {
	t.Helper()
	comms := make([]*communicator.Comm, len(more))
	all, ctx := errgroup.WithContext(t.Context())
	for rank := range comms {
		settings := files.Settings(rank)
		maps.Copy(settings, more[rank])
		all.Go(func() (err error) {
			comms[rank], err = factory.New(ctx, factory.WithSettings(settings), factory.WithEnvironment(environment), factory.WithLogger(hclog.NewNullLogger()))
			return err
		})
	}
	t.Cleanup(func() {
		var closing errgroup.Group
		for _, comm := range comms {
			if comm != nil {
				closing.Go(comm.Close)
			}
		}
		check(t, closing.Wait())
	})
	check(t, all.Wait())
	return comms
}

func at(address string) map[string]string {
	return map[string]string{"address": address, "in_process": "on"}
}

// sum has each party add its rank plus one to n elements, the last of them only after a pause.
func sum(t *testing.T, comms []*communicator.Comm, n int, pause time.Duration) {
	t.Helper()
	limited, cancel := context.WithTimeout(t.Context(), hangLimit)
	defer cancel()
	all, ctx := errgroup.WithContext(limited)
	for rank, comm := range comms {
		all.Go(func() error {
			if rank == len(comms)-1 {
				time.Sleep(pause)
			}
			values, want := slices.Repeat([]int64{int64(rank + 1)}, n), int64(len(comms)*(len(comms)+1)/2)
			err := communicator.Allreduce(ctx, comm, values, communicator.Sum)
			if err == nil && (slices.Min(values) != want || slices.Max(values) != want) {
				err = errors.New("wrong sum")
			}
			return err
		})
	}
	check(t, all.Wait())
}

func TestSilence(t *testing.T) {
	t.Parallel()
	// These only wait, so they all run at once, whatever -parallel says.
	var all sync.WaitGroup
	defer all.Wait()
	// With connections at 0, any number will do.
	run := func(name string, link wanlink.Link, connections int, do func(*testing.T, *wanlink.Relay, func() []*communicator.Comm)) {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := newFederation(t, 2)
				r := newRelay(t, f.Address, link)
				do(t, r, func() []*communicator.Comm { return join(t, f.Files, nil, at(r.Address()), at(r.Address())) })
				if got := r.Counts().Connections; connections > 0 && got != connections {
					t.Errorf("two parties made %d connections, want %d", got, connections)
				}
			})
		})
	}
	run("pings are not refused while one party computes and another waits", wanlink.Link{}, 2, func(t *testing.T, _ *wanlink.Relay, join func() []*communicator.Comm) {
		sum(t, join(), 8, 5*hubwire.PingInterval)
	})
	run("pings hold open a balancer that drops idle flows", wanlink.Link{IdleLimit: 15 * time.Second}, 2, func(t *testing.T, _ *wanlink.Relay, join func() []*communicator.Comm) {
		comms := join()
		sum(t, comms, 8, 0)
		time.Sleep(40 * time.Second)
		sum(t, comms, 8, 0)
	})
	run("a dead link is noticed", wanlink.Link{}, 4, func(t *testing.T, r *wanlink.Relay, join func() []*communicator.Comm) {
		comms := join()
		r.After(wanlink.Up, 100<<10, r.Drop)
		sum(t, comms, 64<<10, 0)
	})
	run("a hub behind a balancer may be slow to return", wanlink.Link{}, 0, func(t *testing.T, r *wanlink.Relay, join func() []*communicator.Comm) {
		target := r.Redirect("")
		time.AfterFunc(8*time.Second, func() { r.Redirect(target) })
		sum(t, join(), 8, 0)
	})
	run("a message sent just before Close outlives an outage", wanlink.Link{}, 0, func(t *testing.T, r *wanlink.Relay, join func() []*communicator.Comm) {
		comms, got := join(), []int64{0}
		r.Outage(20 * time.Second)
		check(t, errors.Join(communicator.Send(t.Context(), comms[0], []int64{7}, 1, 0), comms[0].Close()))
		if _, err := communicator.Receive(t.Context(), comms[1], got, 0, 0); err != nil || got[0] != 7 {
			t.Errorf("got %v and %v", got, err)
		}
	})
	run("a first link that goes silent is dialled again", wanlink.Link{}, 0, func(t *testing.T, r *wanlink.Relay, join func() []*communicator.Comm) {
		r.After(wanlink.Up, 100, r.Drop)
		sum(t, join(), 8, 0)
	})
}

// The speed itself is for the benchmarks. This shows that no window stands in its way.
func TestWindowsCoverAGigabitAtOneHundredMilliseconds(t *testing.T) {
	t.Parallel()
	const inFlight = 1e9 / 8 * 0.1
	f := newFederation(t, 2)
	far := newRelay(t, f.Address, wanlink.Link{RoundTrip: 100 * time.Millisecond})
	comms := join(t, f.Files, nil, at(f.Address), at(far.Address()))
	sum(t, comms, 8, 0)
	for _, d := range []wanlink.Direction{wanlink.Up, wanlink.Down} {
		// With the other direction held, nothing can widen a window or grant a credit.
		carried := func() int64 {
			return map[wanlink.Direction]int64{wanlink.Up: far.Counts().Up, wanlink.Down: far.Counts().Down}[d]
		}
		before, moved := carried(), make(chan int64, 1)
		hold := func() {
			for began := time.Now(); carried()-before < inFlight && time.Since(began) < time.Minute; {
				time.Sleep(10 * time.Millisecond)
			}
			moved <- carried() - before
		}
		if d == wanlink.Up {
			far.After(wanlink.Down, 0, hold)
		} else {
			far.After(wanlink.Up, inFlight+1<<20, hold) // the hub needs the pieces first
		}
		sum(t, comms, 2<<20, 0)
		if n := <-moved; n < inFlight {
			t.Errorf("direction %d stopped after %d bytes", d, n)
		}
	}
}

func TestProxyIsAskedForHostAndPortUnlessNoProxySaysSo(t *testing.T) {
	t.Parallel()
	f := newFederation(t, 2)
	// Loopback addresses never go to a proxy. This one does, and yet dials loopback.
	_, port, _ := net.SplitHostPort(f.Address)
	unspecified := "0.0.0.0:" + port
	for i, c := range []struct {
		noProxy string
		want    []string
	}{{"other.test", []string{unspecified, "hub.test:443"}}, {"other.test,0.0.0.0", []string{"hub.test:443"}}} {
		proxy := &wanlink.Proxy{Login: "site:p@ss", Routes: map[string]string{"hub.test:443": f.Address, unspecified: f.Address}}
		server := httptest.NewServer(proxy)
		t.Cleanup(server.Close)
		environment := []string{"HTTPS_PROXY=" + strings.Replace(server.URL, "//", "//site:p%40ss@", 1), "NO_PROXY=" + c.noProxy, fmt.Sprint("COMMUNICATOR_JOB=", i)}
		sum(t, join(t, f.Files, environment, map[string]string{"address": "hub.test:443"}, map[string]string{"address": unspecified}), 64<<10, 0)
		if got := slices.Sorted(slices.Values(proxy.Requested())); !slices.Equal(got, c.want) {
			t.Errorf("with NO_PROXY=%s the proxy was asked for %q, want %q", c.noProxy, got, c.want)
		}
	}
}

func TestAWrongProxyLoginIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	f := newFederation(t, 2)
	var asked atomic.Int32
	proxy := &wanlink.Proxy{Login: "site:right"}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	settings := f.Settings(0)
	settings["address"], settings["join_timeout"] = "hub.test:443", "20s"
	environment := []string{"HTTPS_PROXY=" + strings.Replace(server.URL, "//", "//site:wrong@", 1)}
	_, err := factory.New(t.Context(), factory.WithSettings(settings), factory.WithEnvironment(environment), factory.WithLogger(hclog.NewNullLogger()))
	if !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), "valid login") || asked.Load() != 1 {
		t.Errorf("after %d tries: %v", asked.Load(), err)
	}
}

func TestAProxyThatWouldGetItsPasswordInTheClearIsNeverDialled(t *testing.T) {
	t.Parallel()
	f := newFederation(t, 2)
	proxy := newRelay(t, "", wanlink.Link{})
	for _, scheme := range []string{"https", "socks5", "socks5h"} {
		settings := f.Settings(0)
		settings["address"], settings["join_timeout"] = "hub.test:443", "5s"
		environment := []string{"HTTPS_PROXY=" + scheme + "://site:hunter2@" + proxy.Address()}
		_, err := factory.New(t.Context(), factory.WithSettings(settings), factory.WithEnvironment(environment), factory.WithLogger(hclog.NewNullLogger()))
		if !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), "http://HOST:PORT") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", scheme, err)
		}
	}
	if n := proxy.Counts().Connections; n > 0 {
		t.Errorf("the proxy got %d connections", n)
	}
}
