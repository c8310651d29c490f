package agents

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// A rogue is a hub with the real hub's key. It relays for one submitter at a time, as its test tells it to.
type rogue struct {
	roster *roster.Roster
	key    ed25519.PrivateKey

	mu        sync.Mutex
	agents    map[int]*hubwire.Link
	submitter *hubwire.Link
	base      uint64 // added to the submitter's streams
	routes    map[uint64]int
	heard     map[uint64][][]byte // what submitters sent
	answers   map[uint64]io.Writer
	redirect  func(place int) int
	alter     func(nth int, data []byte)
}

func startRogue(f *federation) *rogue {
	r := &rogue{agents: map[int]*hubwire.Link{}, routes: map[uint64]int{}, heard: map[uint64][][]byte{}, answers: map[uint64]io.Writer{}}
	r.behave(nil, nil)
	var err error
	r.roster, err = roster.Load(f.Roster)
	check(f.t, err)
	r.key, err = roster.LoadKey(f.HubKey)
	check(f.t, err)
	server, err := hubwire.NewServer(hubwire.ServerConfig{
		Key: r.key, Serve: r.serve, Known: func(ed25519.PublicKey) bool { return true }, Refused: func(string, error) {}, Unauthenticated: 16, LinksPerKey: 16,
	})
	check(f.t, err)
	listener, err := net.Listen("tcp", f.Address)
	check(f.t, err)
	go server.Serve(listener) //nolint:errcheck // it ends with the test
	f.t.Cleanup(server.Stop)
	return r
}

func (r *rogue) behave(redirect func(int) int, alter func(int, []byte)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.redirect, r.alter = redirect, alter
}

func (r *rogue) serve(link *hubwire.Link, key ed25519.PublicKey) {
	first, err := link.Receive()
	join, _ := hubwire.ReadJoin(first)
	r.mu.Lock()
	relay := r.fromSubmitter
	if join.Purpose == hubwire.ToListen {
		r.agents[r.roster.Rank(key)], relay = link, r.fromAgent
	} else {
		r.submitter, r.base = link, r.base+1000
	}
	r.mu.Unlock()
	link.Post(hubwire.Frame{Kind: hubwire.KindWelcome, Body: hubwire.JSON(hubwire.Welcome{})})
	for err == nil {
		var f hubwire.Frame
		f, err = link.Receive()
		r.mu.Lock()
		if err == nil {
			relay(f)
		}
		r.mu.Unlock()
	}
}

func (r *rogue) fromSubmitter(f hubwire.Frame) {
	f.Stream += r.base
	if f.Kind == hubwire.KindConnect {
		r.routes[f.Stream] = f.Peer
		if r.redirect != nil {
			r.routes[f.Stream] = r.redirect(f.Peer)
		}
	}
	if f.Kind == hubwire.KindData {
		if r.alter != nil {
			r.alter(len(r.heard[f.Stream]), f.Body.Bytes)
		}
		r.heard[f.Stream] = append(r.heard[f.Stream], slices.Clone(f.Body.Bytes))
	}
	r.agents[r.routes[f.Stream]].Post(f)
}

func (r *rogue) fromAgent(f hubwire.Frame) {
	if own := r.answers[f.Stream]; own != nil {
		_, _ = own.Write(f.Body.Bytes)
	} else if f.Stream > r.base {
		f.Stream -= r.base
		r.submitter.Post(f)
	}
}

// connect opens a connection of the rogue's own to an agent, and returns what sends on it.
func (r *rogue) connect(place int, answers io.Writer) io.Writer {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := streamWriter{r.agents[place], uint64(len(r.answers) + 1)}
	r.answers[w.stream] = answers
	w.link.Post(hubwire.Frame{Kind: hubwire.KindConnect, Stream: w.stream})
	return w
}

type streamWriter struct {
	link   *hubwire.Link
	stream uint64
}

func (w streamWriter) Write(data []byte) (int, error) {
	w.link.Post(hubwire.Frame{Kind: hubwire.KindData, Stream: w.stream, Body: hubwire.Concat(data)})
	return len(data), nil
}

func TestAHubThatReplaysAltersRedirectsOrForgesStartsNothing(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	hub := startRogue(f)
	const policy = submitter + "allow_subsets = true\nmin_parties = 1\n[programs.secret-name]\ncommand = ['true']\n"
	f.startAgent(1, policy)
	f.startAgent(2, policy)
	const submit = "submit --parties party-1 --program secret-name"
	f.run(0, submit).exits(0) // so the rogue can relay, and what follows fails for its misdeeds alone
	hub.mu.Lock()
	invitation := hub.heard[hub.base+1]
	hub.mu.Unlock()
	recorded := bytes.Join(invitation, nil)
	if len(invitation) < 4 || bytes.Contains(recorded, []byte("invite")) || bytes.Contains(recorded, []byte("party-")) {
		t.Fatalf("the hub heard %d frames: %q", len(invitation), recorded)
	}

	refused := func(site int, misdeed string, commit func()) {
		t.Helper()
		before := len(f.entries(site, "refused"))
		commit()
		eventually(t, "the agent logged "+misdeed, func() bool { return len(f.entries(site, "refused")) > before })
		if len(f.entries(1, "accepted")) != 1 || len(f.entries(1, "started")) != 1 || f.entries(2, "accepted") != nil {
			t.Fatalf("%s was accepted", misdeed)
		}
	}
	replay := func(site int) func() { return func() { _, _ = hub.connect(site, io.Discard).Write(recorded) } }
	refused(1, "a replay", replay(1))
	refused(2, "another site's invitation", replay(2))
	f.startAgent(1, policy)
	refused(1, "a replay after a restart", replay(1))

	refused(1, "a forgery", func() {
		config, err := hubwire.PeerConfig(hub.key, "fedcomm-agent/1 "+hub.roster.Fingerprint(), func(ed25519.PublicKey) error { return nil })
		check(t, err)
		near, far := net.Pipe()
		go io.Copy(hub.connect(1, far), far) //nolint:errcheck // it ends with the test
		go func() {
			defer near.Close()
			_, _ = io.Copy(io.Discard, tls.Client(near, config)) // the agent's log has the verdict
		}()
	})
	if log := f.read(1, "results", "agent.log"); !strings.Contains(log, "has the wrong key") {
		t.Errorf("the forgery failed for another reason:\n%s", log)
	}

	refused(2, "a redirection", func() {
		hub.behave(func(int) int { return 2 }, nil)
		f.run(0, submit).exits(1).said("the hub is faulty or dishonest")
	})
	refused(1, "an alteration", func() {
		const request = 2 // it follows the two flights of the handshake
		hub.behave(nil, func(nth int, data []byte) {
			if nth == request {
				data[len(data)/2] ^= 1
			}
		})
		f.run(0, submit).exits(1)
	})
}
