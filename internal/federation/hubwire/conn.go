package hubwire

import (
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
	"github.com/fedcomm/fedcomm/internal/sys/nonblock"
)

const (
	// recordSize is the most that TLS puts in a record.
	recordSize = 16 << 10
	// writeSize is about how much goes out in one system call: little enough to stay in cache.
	writeSize = 144 << 10
	// smallBody is the most bytes of a body that are copied to share a record with the head.
	smallBody = 4 << 10
)

// socket lies under TLS, which would otherwise write each record with a system call of its own.
type socket struct {
	net.Conn
	stream io.ReadWriter
	reads  atomic.Uint64 // counts their starts and their ends

	mu     sync.Mutex
	corked *[]byte // collects writes, if not nil
}

func newSocket(raw net.Conn) *socket {
	return &socket{Conn: raw, stream: nonblock.Wrap(raw)}
}

func (s *socket) Read(p []byte) (int, error) {
	s.reads.Add(1)
	defer s.reads.Add(1)
	return s.stream.Read(p)
}

// reading identifies the latest read, and reports whether it still waits.
func (s *socket) reading() (read uint64, waiting bool) {
	read = s.reads.Load()
	return read, read%2 == 1
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.corked == nil {
		return s.stream.Write(p)
	}
	if len(*s.corked)+len(p) > writeSize {
		if err := s.flush(); err != nil {
			return 0, err
		}
	}
	*s.corked = append(*s.corked, p...)
	return len(p), nil
}

func (s *socket) flush() error {
	_, err := s.stream.Write(*s.corked)
	*s.corked = (*s.corked)[:0]
	return err
}

// cork holds writes back until uncork, or until there are enough.
func (s *socket) cork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.corked == nil {
		s.corked = bufpool.Bytes.Get(writeSize)
		*s.corked = (*s.corked)[:0]
	}
}

func (s *socket) uncork() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.corked == nil {
		return nil
	}
	err := s.flush()
	bufpool.Bytes.Put(s.corked)
	s.corked = nil
	return err
}

// conn is an authenticated connection, and its own gRPC AuthInfo.
type conn struct {
	*tls.Conn
	socket  *socket
	key     ed25519.PublicKey
	onClose func()
	record  []byte // belongs to send
}

// newConn wraps a connection whose handshake has finished.
func newConn(secured *tls.Conn, s *socket) *conn {
	return &conn{Conn: secured, socket: s, key: keyOf(secured.ConnectionState().PeerCertificates[0]), onClose: func() {}}
}

func (*conn) AuthType() string { return "fedcomm" }

// isLink reports whether both ends chose the link, and not HTTP/2.
func (c *conn) isLink() bool { return c.ConnectionState().NegotiatedProtocol == linkProtocol }

// send writes a frame. With more, it may hold some back for the next.
func (c *conn) send(f *Frame, more bool) error {
	body := f.Body.Bytes
	joined := len(body) % recordSize
	if joined > smallBody {
		joined = 0
	}
	if more || len(body) > joined {
		c.socket.cork()
	}
	c.record = append(f.appendHead(c.record[:0]), body[:joined]...)
	_, err := c.Write(c.record)
	if err == nil && len(body) > joined {
		_, err = c.Write(body[joined:])
	}
	if more {
		return err
	}
	return errors.Join(err, c.socket.uncork())
}

// Close skips TLS's goodbye, which can wait on a stuck peer. Frames say when a job is over.
func (c *conn) Close() error {
	c.onClose()
	return c.socket.Close()
}
