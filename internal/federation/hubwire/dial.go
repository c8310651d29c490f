package hubwire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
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

// dialer is the credentials of one attempt. It keeps what gRPC would flatten to text.
type dialer struct {
	handshaker
	config *tls.Config

	mu        sync.Mutex
	connected bool // by TCP
	conn      *conn
	err       error
}

func (d *dialer) Clone() credentials.TransportCredentials { return d }

func (d *dialer) ClientHandshake(ctx context.Context, _ string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	d.mu.Lock()
	d.connected = true
	d.mu.Unlock()
	s := newSocket(raw)
	secured := tls.Client(s, d.config)
	// In TLS 1.3 a client learns that it was refused only by reading. The hub speaks first.
	first := make([]byte, 1)
	_, err := secured.Read(first)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = err
	if err != nil {
		return nil, nil, err
	}
	d.conn = newConn(secured, s)
	d.conn.peeked = first
	return d.conn, d.conn, nil
}

// Dial opens a link to the hub at address, through HTTPS_PROXY if that applies.
// ctx bounds only the dialling.
func Dial(ctx context.Context, address string, id roster.Identity) (*Link, error) {
	if _, err := Proxy(address); err != nil {
		return nil, err
	}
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
	d := &dialer{config: config}
	client, err := grpc.NewClient((&url.URL{Scheme: "passthrough", Path: "/" + address}).String(),
		grpc.WithTransportCredentials(d), grpc.WithDisableRetry(), grpc.WithIdleTimeout(0),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: PingInterval, Timeout: PingTimeout}),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(writeSize), experimental.WithBufferPool(bufpool.Bytes))
	if err != nil {
		return nil, err
	}
	cut := func() { _ = client.Close() }
	defer context.AfterFunc(ctx, cut)()
	s, err := client.NewStream(context.WithoutCancel(ctx), &linkStream, "/"+service+"/"+linkStream.StreamName,
		grpc.CallContentSubtype(codec{}.Name()), grpc.MaxCallRecvMsgSize(headSize+MaxBody))
	if err != nil {
		cut()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		c := d.conn
		return newLink(s, c, func() {
			_ = c.Close() // first, so that gRPC cannot wait to say goodbye
			cut()
		}), nil
	}
	if wrong, ok := errors.AsType[*WrongKeyError](d.err); ok {
		return nil, wrong
	}
	alert, alerted := errors.AsType[*net.OpError](d.err)
	alerted = alerted && alert.Op == "remote error"
	if alerted && alert.Err.Error() == "tls: bad certificate" {
		return nil, fmt.Errorf("the hub at %s does not know this party's key: it is in none of the hub's rosters; ask its operator to load the roster with fingerprint %s", address, id.Roster.Fingerprint())
	}
	if loginRefused.MatchString(err.Error()) {
		// Trying again would not help, and could lock the account.
		return nil, communicator.Invalidf("the proxy wants a login for the way to %s (407); put a valid login in HTTPS_PROXY, as in http://USER:PASSWORD@HOST:PORT (only Basic authentication works)", address)
	}
	if d.err != nil {
		err = fmt.Errorf("the TLS handshake failed: %w", d.err)
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](d.err); d.connected && !alerted && !notTLS {
		return nil, cutError{unreachable(ctx, address, err)}
	}
	return nil, unreachable(ctx, address, err)
}

// loginRefused finds a proxy's 407, which gRPC reports only as text.
var loginRefused = regexp.MustCompile(`connect handshake\D*(1\.[01] )?407`)

// ErrCut marks an [ErrUnreachable] whose connection was made, and then broke or went silent.
var ErrCut = errors.New("the link was cut")

type cutError struct{ error }

func (e cutError) Unwrap() []error { return []error{e.error, ErrCut} }

// ErrUnreachable marks a failure that trying again may cure.
var ErrUnreachable = errors.New("cannot reach the hub")

func unreachable(ctx context.Context, address string, err error) error {
	reason := status.Convert(err).Message()
	if _, cause, ok := strings.Cut(reason, "Error while dialing: "); ok { // what comes before is gRPC's wrapping
		reason = strings.TrimSuffix(cause, `"`)
	}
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
