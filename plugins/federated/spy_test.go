package federated_test

import (
	"crypto/ed25519"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// spy is a dishonest hub: the real one, behind a front that holds its key, and
// records or changes every frame on its way in or out.
type spy struct {
	localhub.Files
	log logbook

	mu     sync.Mutex
	record []seen
	// meddle may change a frame, or drop it by clearing its Kind. It runs under mu.
	meddle func(rank int, f *hubwire.Frame)
}

type seen struct {
	rank int
	hubwire.Frame
}

func newSpy(t *testing.T, parties int) *spy {
	s := new(spy)
	behind := startWith(t, parties, hub.Options{Logger: s.log.logger()})
	hubKey, err := roster.LoadKey(behind.HubKey)
	must(t, err)
	ids := map[string]roster.Identity{}
	for _, key := range behind.Keys {
		id, err := roster.LoadIdentity(behind.Roster, key)
		must(t, err)
		ids[string(id.Roster.Parties[id.Rank].Key)] = id
	}
	front, err := hubwire.NewServer(hubwire.ServerConfig{
		Key: hubKey, Known: func(ed25519.PublicKey) bool { return true }, Refused: func(string, error) {}, Unauthenticated: 100, LinksPerKey: 100,
		Serve: func(party *hubwire.Link, key ed25519.PublicKey) {
			id := ids[string(key)]
			back, err := hubwire.Dial(t.Context(), behind.Address, id)
			if err != nil {
				return
			}
			defer back.Close()
			go s.pass(id.Rank, back, party)
			s.pass(id.Rank, party, back)
		},
	})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = front.Serve(listener) }()
	// Parties that close after this see a lost hub, so it runs last but for the hub behind.
	t.Cleanup(front.Stop)
	s.Files = behind.Files
	s.Address = listener.Addr().String()
	return s
}

func (s *spy) pass(rank int, from, to *hubwire.Link) {
	for {
		f, err := from.Receive()
		if err != nil {
			return
		}
		s.mu.Lock()
		s.record = append(s.record, seen{rank, clone(f)})
		f = clone(f)
		if s.meddle != nil {
			s.meddle(rank, &f)
		}
		s.mu.Unlock()
		if f.Kind != 0 {
			to.Post(f)
		}
	}
}

func clone(f hubwire.Frame) hubwire.Frame {
	f.Body = hubwire.Buffer{Bytes: slices.Clone(f.Body.Bytes)}
	return f
}

func (s *spy) set(meddle func(rank int, f *hubwire.Frame)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meddle = meddle
}

// take returns the record so far, and starts another.
func (s *spy) take() (record []seen) {
	s.mu.Lock()
	defer s.mu.Unlock()
	record, s.record = s.record, nil
	return record
}

// find returns rank's frame of one kind and step.
func find(record []seen, rank int, kind hubwire.Kind, step uint64) hubwire.Frame {
	return clone(record[slices.IndexFunc(record, func(s seen) bool { return s.rank == rank && s.Kind == kind && s.Index == step })].Frame)
}
