package hubwire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// dialLimit bounds one attempt to reach the hub, up to its answer.
const dialLimit = 15 * time.Second

// WrongKeyError reports that something other than the roster's hub answered.
type WrongKeyError struct {
	Address     string
	Certificate *x509.Certificate
	Hub         roster.Member
}

// Intercepted reports whether the certificate is an ordinary one, which no hub shows.
func (e *WrongKeyError) Intercepted() bool {
	return keyOf(e.Certificate) == nil || len(e.Certificate.Issuer.Names)+len(e.Certificate.DNSNames) > 0
}

func (e *WrongKeyError) Error() string {
	if e.Intercepted() {
		return fmt.Sprintf("%s shows an ordinary certificate (issuer %q) and not the hub's key: it is another service, or a proxy or load balancer terminates TLS on the way; check the address, and have the connection passed through as plain TCP",
			e.Address, e.Certificate.Issuer)
	}
	return fmt.Sprintf("the hub at %s has the wrong key: it shows %s, but the roster pins %s; check the address, and ask the hub's operator which key it runs with",
		e.Address, roster.Member{Key: keyOf(e.Certificate)}.Fingerprint(), e.Hub.Fingerprint())
}

// Dial opens a link to the hub at address, through HTTPS_PROXY if that applies.
// ctx bounds only the dialling.
func Dial(ctx context.Context, address string, id roster.Identity) (*Link, error) {
	config, err := tlsConfig(id.Key, func(certificate *x509.Certificate) error {
		if !id.Roster.Hub.Key.Equal(keyOf(certificate)) {
			return &WrongKeyError{address, certificate, id.Roster.Hub}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	config.ServerName, _, _ = net.SplitHostPort(address) // for load balancers that route by it
	raw, err := connect(ctx, address)
	if err != nil {
		return nil, err
	}
	c, err := secure(ctx, raw, config)
	if err != nil {
		_ = raw.Close()
		return nil, explainHandshake(ctx, address, id, err)
	}
	if !c.isLink() {
		_ = raw.Close()
		return nil, communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank,
			"this party speaks version %d of the protocol, and the hub another; use one version of fedcomm everywhere", Version)
	}
	return newLink(c), nil
}

// secure makes the handshake. In TLS 1.3 a client learns that it was refused only by reading, so the hub starts with a ping.
func secure(ctx context.Context, raw net.Conn, config *tls.Config) (*conn, error) {
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	s := newSocket(raw)
	secured := tls.Client(s, config)
	if err := secured.Handshake(); err != nil {
		return nil, err
	}
	c := newConn(secured, s)
	if !c.isLink() {
		return c, nil
	}
	_, err := io.CopyN(io.Discard, c, headSize)
	return c, err
}

func explainHandshake(ctx context.Context, address string, id roster.Identity, err error) error {
	if wrong, ok := errors.AsType[*WrongKeyError](err); ok {
		return wrong
	}
	alert, alerted := errors.AsType[*net.OpError](err)
	alerted = alerted && alert.Op == "remote error"
	if alerted && alert.Err.Error() == "tls: bad certificate" {
		return fmt.Errorf("the hub at %s does not know this party's key: it is in none of the hub's rosters; ask its operator to load the roster with fingerprint %s", address, id.Roster.Fingerprint())
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	err = unreachable(ctx, address, fmt.Errorf("the TLS handshake failed: %w", err))
	if alerted || notTLS {
		return err
	}
	return cutError{err}
}

// ErrCut marks an [ErrUnreachable] whose connection was made, and then broke or went silent.
var ErrCut = errors.New("the link was cut")

type cutError struct{ error }

func (e cutError) Unwrap() []error { return []error{e.error, ErrCut} }

// ErrUnreachable marks a failure that trying again may cure.
var ErrUnreachable = errors.New("cannot reach the hub")

func unreachable(ctx context.Context, address string, err error) error {
	reason := err.Error()
	if ctx.Err() != nil {
		reason = "no answer in time"
	}
	return fmt.Errorf("%w at %s (%s)", ErrUnreachable, address, reason)
}

// Greeting is a link that the hub has welcomed.
type Greeting struct {
	*Link
	Welcome
	RoundTrip time.Duration
}

// Greet dials the hub, sends join and waits for the answer. A refusal is a
// [*communicator.Error].
func Greet(ctx context.Context, address string, id roster.Identity, join Join) (*Greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	link, err := Dial(ctx, address, id)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, link.Close)()
	sent := time.Now()
	link.Post(join.Frame())
	answer, err := link.Receive()
	g := &Greeting{Link: link, RoundTrip: time.Since(sent)}
	switch {
	case err != nil:
		err = cutError{unreachable(ctx, address, err)}
	case answer.Kind == KindFail:
		err = ReadCause(answer.Body.Bytes, len(id.Parties())).Err()
	case answer.Kind != KindWelcome || json.Unmarshal(answer.Body.Bytes, &g.Welcome) != nil:
		err = communicator.Errorf(communicator.ErrFailed, communicator.NoRank, "the hub at %s gave an answer that cannot be read; use one version of fedcomm everywhere", address)
	default:
		return g, nil
	}
	link.Close()
	return nil, err
}

// Probe checks that the hub would admit this party, without joining a job, and
// returns the shortest of a few round trips.
func Probe(ctx context.Context, address string, id roster.Identity) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	g, err := Greet(ctx, address, id, Join{Purpose: ToProbe, Roster: id.Roster.Fingerprint()})
	if err != nil {
		return 0, err
	}
	defer g.Close()
	defer context.AfterFunc(ctx, g.Close)()
	for range Probes {
		sent := time.Now()
		g.Post(Frame{Kind: KindAsk})
		if _, err := g.Receive(); err != nil {
			return 0, unreachable(ctx, address, err)
		}
		g.RoundTrip = min(g.RoundTrip, time.Since(sent))
	}
	return g.RoundTrip, nil
}

// Probes is how many questions the hub answers on a link that only probes.
const Probes = 3
