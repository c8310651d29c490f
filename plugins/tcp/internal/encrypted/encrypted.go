// Package encrypted puts TLS 1.3 on a connection between ranks. Both ends derive
// one Ed25519 key from the job's token, and each accepts only a peer that signs
// with it. The session's keys come from TLS's own key exchange, so a token that
// leaks later opens no recording.
package encrypted

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/big"
	"net"
	"time"
)

// ErrKey reports that the two ends derived different keys.
var ErrKey = errors.New("the peer has another key")

// NewConfig returns the configuration of both ends, for a token.
func NewConfig(token string) (*tls.Config, error) {
	seed, err := hkdf.Key(sha256.New, []byte(token), nil, "fedcomm tcp: TLS key", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	public := key.Public().(ed25519.PublicKey)
	// The certificate only carries the key, so names, dates and issuers play no part.
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	certificate, err := x509.CreateCertificate(nil, template, template, public, key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrKey
			}
			return nil
		},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}, nil
}

// Conn is an encrypted connection.
type Conn struct {
	*tls.Conn
	socket *socket
}

// socket lies under TLS. Its stream is the connection itself, until [Conn.Reroute].
type socket struct {
	net.Conn
	stream io.ReadWriter
}

func (s *socket) Read(p []byte) (int, error)  { return s.stream.Read(p) }
func (s *socket) Write(p []byte) (int, error) { return s.stream.Write(p) }

// Secure makes the TLS handshake on raw. The end that dialled plays TLS's server,
// which shows its certificate first. So a stranger who dials a rank gets nothing
// against which to test guesses at the token.
func Secure(raw net.Conn, config *tls.Config, dialled bool) (*Conn, error) {
	c := &Conn{socket: &socket{Conn: raw, stream: raw}}
	if dialled {
		c.Conn = tls.Server(c.socket, config)
	} else {
		c.Conn = tls.Client(c.socket, config)
	}
	err := c.Handshake()
	alert, ok := errors.AsType[*net.OpError](err)
	if ok && alert.Op == "remote error" && alert.Err.Error() == "tls: bad certificate" {
		return nil, ErrKey
	}
	return c, err
}

// Close skips TLS's goodbye, which can wait on a stuck peer. Ranks say their own.
func (c *Conn) Close() error { return c.socket.Close() }

// Reroute has TLS read and write its records on stream from now on, and returns the
// connection that carried them. A Read of stream may fail with a temporary
// [net.Error], and be tried again. A Write must take everything.
func (c *Conn) Reroute(stream io.ReadWriter) net.Conn {
	c.socket.stream = stream
	return c.socket.Conn
}

// Altered reports whether a read failed because what arrived, at either end, is not what was sent.
func Altered(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	if ok {
		return alert.Op == "local error" || alert.Op == "remote error"
	}
	return errors.As(err, new(tls.RecordHeaderError))
}
