package dashboard_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/internal/dashboard"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

// markup is a job's name that does harm unless it stays text.
const markup = `<img src=x onerror="document.title='run'"></script>&amp;`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, want string, read func() string) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for got := read(); !strings.Contains(got, want); got = read() {
		if time.Now().After(deadline) {
			t.Fatalf("%q never appeared in:\n%s", want, got)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func serve(t *testing.T, snapshot func() status.Snapshot) *dashboard.Server {
	s, err := dashboard.Start("127.0.0.1:0", snapshot, hclog.NewNullLogger())
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func get(t *testing.T, s *dashboard.Server, path string) string {
	t.Helper()
	response, err := http.Get("http://" + s.Addr + path)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s", path, response.Status, body)
	}
	return string(body)
}

func federation(t *testing.T) *localhub.Federation {
	t.Parallel()
	f, err := localhub.Start(3, hub.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

// party joins in the background, and then does what it is sent.
func party(t *testing.T, settings map[string]string, job string) chan<- func(*communicator.Comm) {
	settings["job"], settings["in_process"] = job, "on"
	work, done := make(chan func(*communicator.Comm), 8), make(chan struct{})
	t.Cleanup(func() { close(work); <-done })
	go func() {
		defer close(done)
		comm, err := factory.New(t.Context(), factory.WithEnvironment(nil), factory.WithSettings(settings), factory.WithLogger(hclog.NewNullLogger()))
		if err != nil {
			return // the test has ended, or fails for want of this party
		}
		defer comm.Close()
		for do := range work {
			do(comm)
		}
	}()
	return work
}

// sum's error is left alone: the tests watch the hub.
func sum(ctx context.Context) func(*communicator.Comm) {
	return func(comm *communicator.Comm) {
		_ = communicator.Allreduce(ctx, comm, make([]int64, 1024), communicator.Sum)
	}
}

func TestPageFollowsAJobAndKeepsNamesAsText(t *testing.T) {
	testenv.Slow(t)
	f := federation(t)
	server := serve(t, func() status.Snapshot { return f.Hub.Status() })
	page := open(t, "http://"+server.Addr)
	page.shows("main", "No job is running")
	page.shows(".rosters", "party-0, party-1 and party-2")

	first, second := party(t, f.Settings(0), markup), party(t, f.Settings(1), markup)
	page.shows(".headline", "Waiting for party-2 to join")
	page.shows(".job h2", markup)

	link, err := wanlink.Start(f.Address, wanlink.Link{})
	check(t, err)
	defer link.Close()
	settings := f.Settings(2)
	settings["address"] = link.Address()
	first <- sum(t.Context())
	second <- sum(t.Context())
	third := party(t, settings, markup)
	page.shows(".headline", "in call 1 (allreduce sum of 1024 int64)")
	page.shows(".job tr.slow", "party-2")
	for _, chart := range []string{".total", ".recent"} {
		// The late party's is the largest.
		eventually(t, "true", func() string {
			return page.Eval("(([a, b, late]) => late > a && late > b)([...document.querySelectorAll('" + chart + " path')].map(p => p.getTotalLength()))")
		})
	}

	link.Stall()
	link.Cut()
	page.shows(".headline", "Waiting for party-2 to reconnect")
	link.Resume()
	third <- sum(t.Context())
	page.shows(".headline", "Running")
	page.shows(".job", "reconnected 1×")

	first <- func(comm *communicator.Comm) { comm.Abort(errors.New(markup)) }
	page.shows(".ended .name", markup)
	page.shows(".ended .cause", markup)
	if got := page.Eval("document.images.length + document.title"); got != "0fedcomm hub" {
		t.Errorf("a name became markup: %s", got)
	}
	complaints := page.Log()
	if len(complaints) > 0 {
		t.Errorf("the browser logged %v", complaints)
	}

	check(t, server.Close())
	page.shows("body", "The hub has not answered since")
}

func TestMetricsNameTheLatePartyAndEndWithTheJob(t *testing.T) {
	f := federation(t)
	server := serve(t, func() status.Snapshot { return f.Hub.Status() })
	metrics := func() string { return get(t, server, "/metrics") }
	const job = `a "quoted"\name`
	parties := []chan<- func(*communicator.Comm){party(t, f.Settings(0), job), party(t, f.Settings(1), job)}
	eventually(t, `fedcomm_hub_jobs{state="gathering"} 1`, metrics)
	parties = append(parties, party(t, f.Settings(2), job))
	parties[0] <- sum(t.Context())
	parties[2] <- sum(t.Context())
	late := regexp.MustCompile(`delay_seconds_total\{job_name="a \\"quoted\\"\\\\name",party="(party-\d)".* [1-9][\d.]*\n`)
	eventually(t, "party-1", func() string { return late.FindString(metrics()) })

	text := metrics()
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	check(t, err)
	if len(problems) > 0 {
		t.Error(problems)
	}
	manual, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "hub.md"))
	check(t, err)
	for _, name := range regexp.MustCompile(`# TYPE fedcomm_hub_(\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(manual), "`"+name[1]+"`") {
			t.Errorf("docs/hub.md does not list %s", name[1])
		}
	}

	parties[1] <- sum(t.Context())
	for _, p := range parties {
		p <- func(comm *communicator.Comm) { _ = comm.Close() }
	}
	eventually(t, "fedcomm_hub_jobs_finished_total 1", metrics)
	if text := metrics(); strings.Contains(text, "job_name") || strings.Contains(text, "received_bytes_total 0") {
		t.Errorf("after the job:\n%s", text)
	}
}

func TestJobWhoseCallFailedIsNotCountedAsFinished(t *testing.T) {
	f := federation(t)
	for rank := range 3 {
		party(t, f.Settings(rank), "") <- func(comm *communicator.Comm) {
			_ = communicator.Allreduce(t.Context(), comm, make([]int64, 1+rank), communicator.Sum)
			_ = comm.Close()
		}
	}
	server := serve(t, func() status.Snapshot { return f.Hub.Status() })
	eventually(t, "allreduce sum of", func() string { return fmt.Sprint(f.Hub.Status().Ended) })
	eventually(t, "fedcomm_hub_jobs_failed_total 1", func() string { return get(t, server, "/metrics") })
}

func TestMetricsSurviveTwoRunsOfOneJob(t *testing.T) {
	job := status.Job{Roster: "R", Parties: []status.Party{{Name: "a", Connected: true}}}
	server := serve(t, func() status.Snapshot { return status.Snapshot{Jobs: []status.Job{job, job}} })
	if text := get(t, server, "/metrics"); strings.Count(text, "party_connected{") != 1 {
		t.Error(text)
	}
}

func TestHealthIsServedByHTTPAndGRPC(t *testing.T) {
	f := federation(t)
	server := serve(t, func() status.Snapshot { return f.Hub.Status() })
	if got := get(t, server, "/healthz"); got != "ok\n" {
		t.Errorf("got %q", got)
	}
	key, err := roster.LoadKey(f.Keys[0])
	check(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	check(t, err)
	asParty := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	for address, login := range map[string]credentials.TransportCredentials{server.Addr: insecure.NewCredentials(), f.Address: credentials.NewTLS(asParty)} {
		conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(login))
		check(t, err)
		defer conn.Close()
		reply, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		check(t, err)
		if reply.Status != grpc_health_v1.HealthCheckResponse_SERVING {
			t.Errorf("%s: got %v", address, reply)
		}
	}
}
