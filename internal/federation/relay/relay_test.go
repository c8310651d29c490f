package relay_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func TestASessionCarriesMessagesUpToItsReadersLimit(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	f, err := localhub.Start(3, hub.Options{})
	must(err)
	defer f.Close()
	submitter, err := roster.LoadIdentity(f.Roster, f.Keys[0])
	must(err)
	agent, err := roster.LoadIdentity(f.Roster, f.Keys[1])
	must(err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	const limit = 1 << 20
	online := make(chan struct{})
	listener := &relay.Listener{Address: f.Address, Identity: agent, Online: func() { close(online) }, Failed: func(error) {}, Serve: func(s *relay.Session) {
		message, err := s.Receive(ctx, limit)
		if err != nil {
			message = []byte(err.Error())
		}
		_ = s.Send(bytes.Join([][]byte{[]byte(s.Peer.Name), s.Binding, message}, nil)) // the submitter checks it
	}}
	go listener.Listen(ctx) //nolint:errcheck // it ends with the test
	<-online
	dialer := relay.NewDialer(f.Address, submitter)
	defer dialer.Close()
	ask := func(message string) string {
		s, err := dialer.Dial(ctx, 1)
		must(err)
		defer s.Close()
		_ = s.Send([]byte(message)) // the agent may refuse it before it is all sent
		answer, err := s.Receive(ctx, 2*limit)
		must(err)
		return strings.TrimPrefix(string(answer), "party-0"+string(s.Binding))
	}
	for _, message := range []string{"", strings.Repeat("x", limit)} {
		if ask(message) != message {
			t.Errorf("a message of %d bytes came back changed", len(message))
		}
	}
	if got := ask(strings.Repeat("x", limit+1)); !strings.Contains(got, "over the limit") {
		t.Errorf("a longer one got %.100q", got)
	}
	if _, err := dialer.Dial(ctx, 2); !errors.Is(err, relay.ErrNoAgent) {
		t.Errorf("a party without an agent gives %v", err)
	}
}
