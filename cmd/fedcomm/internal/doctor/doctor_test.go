package doctor

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

const secret = "s3cr3t"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// doctor runs the command with nothing but environment, and checks its exit
// status, that each pattern matches, and that no secret shows.
func doctor(t *testing.T, environment []string, status int, patterns ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Fedcomm(t), "doctor")
	cmd.Env = append([]string{}, environment...)
	raw, _ := cmd.CombinedOutput()
	out := string(raw)
	t.Log("\n" + out)
	if cmd.ProcessState.ExitCode() != status || strings.Contains(out, secret) || strings.Contains(out, "\x1b") {
		t.Errorf("want status %d, no secret and no escape; got %v", status, cmd.ProcessState)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(out) {
			t.Errorf("nothing matches %q", pattern)
		}
	}
	return out
}

func federation(t *testing.T, n int) (*localhub.Federation, func(more ...string) []string) {
	f := must(localhub.Start(n, hub.Options{}))
	t.Cleanup(func() { _ = f.Close() })
	return f, func(more ...string) []string {
		return append([]string{"XGBOOST_COMMUNICATOR=federated", "COMMUNICATOR_ROSTER=" + f.Roster, "COMMUNICATOR_KEY=" + f.Keys[1]}, more...)
	}
}

func TestReadyPartyLearnsItsPlaceAndRoundTripWithoutJoining(t *testing.T) {
	t.Parallel()
	f, with := federation(t, 3)
	link := must(wanlink.Start(f.Address, wanlink.Link{RoundTrip: 80 * time.Millisecond}))
	defer link.Close()
	out := doctor(t, with("COMMUNICATOR_ADDRESS="+link.Address(), "COMMUNICATOR_TIMELINE=a\x1b[2Jb"), 0,
		`COMMUNICATOR +federated +variable XGBOOST_COMMUNICATOR`, `ok +plugin .*built in`, f.Hub.Status().Rosters[0].Fingerprint,
		`party-1, rank 1 of 3`, `All checks passed`)
	if ms := must(strconv.ParseFloat(regexp.MustCompile(`round trip: (\S+) ms`).FindStringSubmatch(out)[1], 64)); ms < 80 {
		t.Errorf("a link of 80 ms measured %v", ms)
	}
	if s := f.Hub.Status(); len(s.Jobs)+len(s.Ended) > 0 {
		t.Errorf("the hub saw a job: %+v", s)
	}
}

func TestEachFaultIsNamedWithItsRemedy(t *testing.T) {
	t.Parallel()
	f, with := federation(t, 3)
	other, _ := federation(t, 2)
	loose := filepath.Join(t.TempDir(), "loose.key")
	if err := errors.Join(os.WriteFile(loose, must(os.ReadFile(other.Keys[0])), 0o600), os.Chmod(loose, 0o644)); err != nil {
		t.Fatal(err)
	}
	edited := func(edit func(*roster.Roster)) string {
		r, path := must(roster.Load(f.Roster)), filepath.Join(t.TempDir(), "roster.json")
		edit(r)
		if err := r.Save(path); err != nil {
			t.Fatal(err)
		}
		return "COMMUNICATOR_ROSTER=" + path
	}
	reordered := edited(func(r *roster.Roster) { slices.Reverse(r.Parties) })
	newMember := edited(func(r *roster.Roster) { r.Parties[1] = must(roster.Load(other.Roster)).Parties[1] })
	web := func(config *tls.Config, http2 bool) string {
		s := httptest.NewUnstartedServer(nil)
		s.Config.ErrorLog, s.EnableHTTP2, s.TLS = log.New(io.Discard, "", 0), http2, config
		t.Cleanup(s.Close)
		if config == nil {
			s.Start()
		} else {
			s.StartTLS()
		}
		return s.Listener.Addr().String()
	}
	at := func(address string) []string { return with("COMMUNICATOR_ADDRESS=" + address) }
	emptyBalancer := must(wanlink.Start(testenv.FreeAddress(t, "127.0.0.1"), wanlink.Link{}))
	t.Cleanup(emptyBalancer.Close)
	proxy := httptest.NewServer(&wanlink.Proxy{Login: "me:" + secret, Routes: map[string]string{
		"hub.test:9091": f.Address, "inspected.test:9091": web(&tls.Config{}, false), "down.test:9091": testenv.FreeAddress(t, "127.0.0.1"),
	}})
	t.Cleanup(proxy.Close)
	via := func(login, host string) []string {
		return append(at(host+":9091"), "HTTPS_PROXY=http://"+login+proxy.Listener.Addr().String())
	}
	login := "me:" + secret + "@"
	plugins := t.TempDir()
	for name, script := range map[string]string{"broken": "echo no such library >&2; exit 3", "mine": "exec " + testenv.Fedcomm(t) + " " + channel.ServeFlag + "tcp"} {
		if err := os.WriteFile(filepath.Join(plugins, "fedcomm-plugin-"+name), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}

	const terminator = `FAIL +hub .*terminates TLS.*Acme Co.*Fix: `
	for name, c := range map[string]struct {
		environment []string
		status      int
		pattern     string
	}{
		"nothing set":        {nil, 1, `FAIL +settings.*Fix: set COMMUNICATOR to one of .*federated`},
		"local":              {[]string{"COMMUNICATOR=local"}, 0, `world of one`},
		"misspelt setting":   {with("COMMUNICATOR_TOKN=" + secret), 1, `did you mean COMMUNICATOR_TOKEN`},
		"misspelt type":      {[]string{"COMMUNICATOR=federatd"}, 1, `FAIL +plugin .*did you mean federated`},
		"broken plugin":      {[]string{"COMMUNICATOR=broken", "COMMUNICATOR_PLUGIN_PATH=" + plugins}, 1, `FAIL +plugin .*no such library`},
		"another's plugin":   {[]string{"COMMUNICATOR=mine", "COMMUNICATOR_PLUGIN_PATH=" + plugins, "COMMUNICATOR_MINE_PASSWORD=" + secret}, 0, `ok +plugin .*WARN +job`},
		"wrong checksum":     {with("COMMUNICATOR_PLUGIN_SHA256=" + strings.Repeat("0", 64)), 1, `FAIL +plugin .*SHA-256.*ok +hub`},
		"no roster":          {with("COMMUNICATOR_ROSTER="), 1, `FAIL +settings +COMMUNICATOR_ROSTER is not set.*fedcomm roster`},
		"missing roster":     {with("COMMUNICATOR_ROSTER=/absent.json"), 1, `FAIL +roster .*Fix: set COMMUNICATOR_ROSTER`},
		"key of a stranger":  {with("COMMUNICATOR_KEY=" + other.Keys[1]), 1, `ok +roster.*FAIL +key .*not in the roster`},
		"contradicted rank":  {with("COMMUNICATOR_RANK=2"), 1, `FAIL +settings.*Fix: remove COMMUNICATOR_RANK`},
		"masks off":          {with("COMMUNICATOR_SECURE_AGGREGATION=off"), 0, `WARN +privacy .*hub will see`},
		"loose key":          {with("COMMUNICATOR_KEY=" + loose), 1, `FAIL +key .*chmod`},
		"two sites":          {with("COMMUNICATOR_ROSTER="+other.Roster, "COMMUNICATOR_KEY="+other.Keys[0]), 0, `WARN +privacy .*two parties`},
		"another hub":        {at(other.Address), 1, `FAIL +hub .*wrong key`},
		"another roster":     {with(reordered), 1, `FAIL +hub .*different roster`},
		"not yet a member":   {with(newMember, "COMMUNICATOR_KEY="+other.Keys[1]), 1, `FAIL +hub .*does not know this party's key`},
		"impossible name":    {append(at("hub..test:9091"), "GODEBUG=netdns=go"), 1, `FAIL +hub +cannot look up`}, // refused without a query
		"hub is down":        {at(testenv.FreeAddress(t, "127.0.0.1")), 1, `FAIL +hub +nothing listens`},
		"empty balancer":     {at(emptyBalancer.Address()), 1, `FAIL +hub .*does not finish TLS`},
		"plain web server":   {at(web(nil, false)), 1, `FAIL +hub .*does not speak TLS`},
		"terminator":         {at(web(&tls.Config{}, true)), 1, terminator + `.*plain TCP`},
		"HTTP/1 terminator":  {at(web(&tls.Config{}, false)), 1, terminator},
		"TLS 1.2 terminator": {at(web(&tls.Config{MaxVersion: tls.VersionTLS12}, true)), 1, terminator},
		"sound proxy":        {via(login, "hub.test"), 0, `ok +hub .*through the proxy`},
		"inspecting proxy":   {via(login, "inspected.test"), 1, terminator + `have the proxy`},
		"proxy wants login":  {via("", "hub.test"), 1, `407.*Fix: put a valid login`},
		"proxy forbids":      {via(login, "forbidden.test"), 1, `403.*Fix: .*allow CONNECT to forbidden.test:9091`},
		"proxy finds no hub": {via(login, "down.test"), 1, `502.*Fix: it cannot reach the hub`},
		"proxy is down":      {append(at("hub.test:9091"), "HTTPS_PROXY=http://"+login+testenv.FreeAddress(t, "127.0.0.1")), 1, `cannot get through the proxy`},
		"SOCKS proxy":        {append(at("hub.test:9091"), "HTTPS_PROXY=socks5://"+login+testenv.FreeAddress(t, "127.0.0.1")), 1, `FAIL +proxy`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			doctor(t, c.environment, c.status, c.pattern)
		})
	}
}

func TestClusterRankProvesItsTokenAndLeavesTheJobAlone(t *testing.T) {
	t.Parallel()
	job := []string{"COMMUNICATOR=tcp", "COMMUNICATOR_ADDRESS=" + testenv.FreeAddress(t, "127.0.0.1"), "COMMUNICATOR_TOKEN=" + secret, "OMPI_COMM_WORLD_SIZE=2"}
	rank := func(r string, more ...string) []string {
		return slices.Concat(job, more, []string{"OMPI_COMM_WORLD_RANK=" + r})
	}
	bench := func(r string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), testenv.Fedcomm(t), "bench", "--sizes", "8")
		cmd.Env = rank(r)
		return cmd
	}
	doctor(t, rank("0"), 0, `COMMUNICATOR_RANK +0 +variable OMPI_COMM_WORLD_RANK \(from Open MPI\)`, `rank 0 of 2 can listen`)
	doctor(t, rank("1"), 0, `WARN +network .*nothing listens`)
	first := bench("0")
	if err := first.Start(); err != nil {
		t.Fatal(err)
	}
	for began := time.Now(); time.Since(began) < time.Minute && strings.Contains(doctor(t, rank("1"), 0), "nothing listens"); {
		time.Sleep(100 * time.Millisecond)
	}
	doctor(t, rank("1"), 0, `ok +network .*accepts its token`)
	doctor(t, rank("1", "COMMUNICATOR_TOKEN=other"), 1, `FAIL +network .*tokens differ`)
	doctor(t, rank("1", "COMMUNICATOR_WORLD_SIZE=3"), 1, `FAIL +network .*world of 2 ranks`)
	doctor(t, rank("0"), 1, `FAIL +network .*Fix: free that port`)
	if out, err := bench("1").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if err := first.Wait(); err != nil {
		t.Fatal(err)
	}
}
