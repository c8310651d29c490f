package hubwire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"math/big"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
	"github.com/fedcomm/fedcomm/internal/sys/nonblock"
)

// tlsConfig presents key, and leaves the peer to trust. Certificates only carry
// keys here: TLS proves that the peer holds its key, and a roster says whose it
// is. So names, dates and issuers play no part.
func tlsConfig(key ed25519.PrivateKey, trust func(*x509.Certificate) error) (*tls.Config, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		NextProtos:                  []string{"h2"},
		Certificates:                []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth:                  tls.RequireAnyClientCert,
		InsecureSkipVerify:          true,
		VerifyConnection:            func(state tls.ConnectionState) error { return trust(state.PeerCertificates[0]) },
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}, err
}

func keyOf(certificate *x509.Certificate) ed25519.PublicKey {
	key, _ := certificate.PublicKey.(ed25519.PublicKey)
	return key
}

// socket lies under TLS, which would otherwise write each record of 16 KiB
// with a system call of its own.
type socket struct {
	net.Conn
	stream io.ReadWriter

	mu     sync.Mutex
	corked *[]byte // collects writes, if not nil
}

func newSocket(raw net.Conn) *socket {
	return &socket{Conn: raw, stream: nonblock.Wrap(raw)}
}

func (s *socket) Read(p []byte) (int, error) { return s.stream.Read(p) }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.corked != nil {
		*s.corked = append(*s.corked, p...)
		return len(p), nil
	}
	return s.stream.Write(p)
}

// conn is an authenticated connection, and its own gRPC AuthInfo.
type conn struct {
	*tls.Conn
	socket  *socket
	key     ed25519.PublicKey
	peeked  []byte
	onClose func()
}

// newConn wraps a connection whose handshake has finished.
func newConn(secured *tls.Conn, s *socket) *conn {
	return &conn{Conn: secured, socket: s, key: keyOf(secured.ConnectionState().PeerCertificates[0]), onClose: func() {}}
}

func (*conn) AuthType() string { return "fedcomm" }

func (c *conn) Read(p []byte) (int, error) {
	if n := copy(p, c.peeked); n > 0 {
		c.peeked = c.peeked[n:]
		return n, nil
	}
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	const record = 16 << 10
	if len(p) <= record {
		return c.Conn.Write(p)
	}
	s, records := c.socket, bufpool.Bytes.Get(len(p)+len(p)/512+64)
	defer bufpool.Bytes.Put(records)
	*records = (*records)[:0]
	s.mu.Lock()
	s.corked = records
	s.mu.Unlock()
	n, err := c.Conn.Write(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corked = nil
	if err == nil {
		_, err = s.stream.Write(*records)
	}
	return n, err
}

// Close skips TLS's goodbye, which can wait on a stuck peer. Frames say when a job is over.
func (c *conn) Close() error {
	c.onClose()
	return c.socket.Close()
}

// handshaker holds the parts of gRPC's credentials that neither side needs.
type handshaker struct {
	credentials.TransportCredentials
}

func (handshaker) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}
