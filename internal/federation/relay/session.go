package relay

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

const (
	maxMessage     = 4 << 20
	handshakeLimit = 15 * time.Second
)

// Session is a connection whose ends have proved their roster keys to each other. It carries messages.
type Session struct {
	// Peer is the party at the other end.
	Peer roster.Member
	// Binding is the same at both ends, and differs for every session.
	Binding []byte

	conn    *conn
	secured *tls.Conn
}

// secure makes the handshake as side, which is tls.Client or tls.Server, with one of peers.
func secure(ctx context.Context, c *conn, side func(net.Conn, *tls.Config) *tls.Conn, id roster.Identity, peers []roster.Member) (*Session, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeLimit, fmt.Errorf("no answer in %v", handshakeLimit))
	defer cancel()
	s := &Session{conn: c}
	// The name makes the handshake fail between versions, and between rosters.
	protocol := "fedcomm-agent/1 " + id.Roster.Fingerprint()
	config, err := hubwire.PeerConfig(id.Key, protocol, func(key ed25519.PublicKey) error {
		for _, peer := range peers {
			if peer.Key.Equal(key) {
				s.Peer = peer
				return nil
			}
		}
		return errors.New("the other end has the wrong key, so the hub is faulty or dishonest; have it checked")
	})
	if err != nil {
		return nil, err
	}
	s.secured = side(c, config)
	if err := s.within(ctx, s.secured.Handshake); err != nil {
		return nil, err
	}
	state := s.secured.ConnectionState()
	if state.NegotiatedProtocol != protocol {
		return nil, errors.New("the other end speaks another protocol; use one version of fedcomm everywhere")
	}
	s.Binding, err = state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32) // RFC 9266
	return s, err
}

// within ends the session if ctx ends before the step does.
func (s *Session) within(ctx context.Context, step func() error) error {
	defer context.AfterFunc(ctx, s.Close)()
	err := step()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Send queues a message. It does not wait.
func (s *Session) Send(message []byte) error {
	if len(message) > maxMessage {
		return fmt.Errorf("a message of %d bytes is over the limit of %d MiB", len(message), maxMessage>>20)
	}
	_, err := s.secured.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(message))), message...))
	return err
}

// Receive waits for a message of at most limit bytes.
func (s *Session) Receive(ctx context.Context, limit int) (message []byte, err error) {
	err = s.within(ctx, func() error {
		var length uint32
		if err := binary.Read(s.secured, binary.LittleEndian, &length); err != nil {
			return err
		}
		if int64(length) > int64(min(limit, maxMessage)) {
			return fmt.Errorf("a message of %d bytes is over the limit of %d", length, limit)
		}
		message = make([]byte, length)
		_, err := io.ReadFull(s.secured, message)
		return err
	})
	return message, err
}

// Done is closed when the connection has ended.
func (s *Session) Done() <-chan struct{} { return s.conn.life.Done() }

// Close hangs up. What was sent before still arrives.
func (s *Session) Close() { _ = s.conn.Close() }
