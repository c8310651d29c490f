package router

import (
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

type link struct {
	last    hubwire.Frame
	backlog int
}

func (l *link) Post(f hubwire.Frame) { l.last = f }
func (l *link) Backlog() int         { return l.backlog }
func (*link) Finish()                {}
func (*link) Close()                 {}
func (*link) RemoteAddress() string  { return "" }

func attach(r *Router, roster string, place int, purpose hubwire.Purpose) (*Port, *link) {
	l := new(link)
	return r.Attach(time.Time{}, Party{Roster: roster, Place: place}, purpose, l), l
}

func send(p *Port, kind hubwire.Kind, stream uint64) {
	p.Receive(time.Time{}, hubwire.Frame{Kind: kind, Stream: stream, Peer: 1})
}

func hungUp(l *link, why hubwire.HangUp) bool {
	return l.last.Kind == hubwire.KindHangUp && l.last.Index == uint64(why)
}

func TestNoPartyReachesAnotherRosterOrTakesAllOfAnAgent(t *testing.T) {
	r := New(hclog.NewNullLogger())
	_, agent := attach(r, "one", 1, hubwire.ToListen)
	stranger, strangers := attach(r, "two", 0, hubwire.ToSubmit)
	send(stranger, hubwire.KindConnect, 1)
	if !hungUp(strangers, hubwire.NoAgent) {
		t.Errorf("another roster's party got %+v", strangers.last)
	}
	greedy, greedys := attach(r, "one", 0, hubwire.ToSubmit)
	for stream := range uint64(maxConnections + 1) {
		send(greedy, hubwire.KindConnect, stream)
		if hungUp(greedys, hubwire.Overloaded) != (stream == maxConnections) {
			t.Errorf("connection %d got %+v", stream, greedys.last)
		}
	}
	modest, modests := attach(r, "one", 2, hubwire.ToSubmit)
	send(modest, hubwire.KindConnect, 1)
	send(modest, hubwire.KindData, 1)
	if agent.last.Kind != hubwire.KindData || agent.last.Stream != maxConnections+1 {
		t.Errorf("the agent got %+v", agent.last)
	}
	agent.backlog = maxBacklog + 1
	send(modest, hubwire.KindData, 1)
	if !hungUp(modests, hubwire.Overloaded) {
		t.Errorf("data for an agent that does not read got %+v", modests.last)
	}
}

func TestANewerAgentReplacesTheOlderUntilItsRosterGoes(t *testing.T) {
	r := New(hclog.NewNullLogger())
	old, olds := attach(r, "one", 1, hubwire.ToListen)
	submitter, submitters := attach(r, "one", 0, hubwire.ToSubmit)
	send(submitter, hubwire.KindConnect, 1)
	_, newer := attach(r, "one", 1, hubwire.ToListen)
	old.Drop(time.Time{})
	if olds.last.Kind != hubwire.KindFail || !hungUp(submitters, hubwire.HungUp) || len(r.Agents("one")) != 1 {
		t.Errorf("the old agent got %+v, and the submitter %+v", olds.last, submitters.last)
	}
	r.Retire("one")
	if newer.last.Kind != hubwire.KindFail || len(r.ports)+len(r.agents) > 0 {
		t.Error("a withdrawn roster's parties are still there")
	}
}

// Whatever the parties send, each connection has two ends, and nothing is left when all have gone.
func FuzzRouter(f *testing.F) {
	f.Add([]byte{0, 0, 1, 1, 1, 1, 0, 2, 1, 2, 0, 1, 1, 3, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		r := New(hclog.NewNullLogger())
		var ports []*Port
		for place, purpose := range []hubwire.Purpose{hubwire.ToSubmit, hubwire.ToListen, hubwire.ToSubmit} {
			port, _ := attach(r, "one", place, purpose)
			ports = append(ports, port)
		}
		for ; len(script) >= 3; script = script[3:] {
			send(ports[script[0]%3], hubwire.KindConnect+hubwire.Kind(script[1]%4), uint64(script[2]))
		}
		for _, p := range ports {
			for stream, other := range p.streams {
				if other.port.streams[other.stream] != (end{p, stream}) {
					t.Fatalf("connection %d has one end", stream)
				}
			}
			p.Drop(time.Time{})
		}
		if len(r.ports)+len(r.agents)+len(ports[1].streams) > 0 {
			t.Fatal("something is left")
		}
	})
}
