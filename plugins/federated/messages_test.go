package federated

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

func TestAPartyHoldsAtMostAGibibyteOfMessages(t *testing.T) {
	p := newParty(roster.Identity{Roster: &roster.Roster{Parties: make([]roster.Member, 2)}}, "", "", false, hclog.NewNullLogger())
	defer p.endLife()
	p.info = communicator.Info{Size: 2, Names: []string{"a", "b"}}
	// All the messages share one body, so the test needs no such memory.
	f := hubwire.Frame{Kind: hubwire.KindMessage, Peer: 1, Body: hubwire.Buffer{Bytes: make([]byte, communicator.MaxMessage)}}
	fit := uint64(1 << 30 / f.Size())
	for f.Index = range fit + 100 {
		f.Stream = f.Index
		if err := p.receive(f); err != nil || (p.failure != nil) != (f.Index >= fit) {
			t.Fatalf("message %d, where %d fit, gave %v and %v", f.Index, fit, err, p.failure)
		}
	}
	if held := uint64(len(p.peer(1).inbox)); held > fit+1 || !strings.Contains(p.failure.Error(), "the last from b (rank 1)") {
		t.Errorf("it holds %d messages, after: %v", held, p.failure)
	}
}
