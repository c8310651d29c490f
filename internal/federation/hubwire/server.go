package hubwire

import (
	"container/list"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// ServerConfig is what the hub's end of the links needs. Every field is required.
type ServerConfig struct {
	Key ed25519.PrivateKey
	// Known reports whether a party with this key may connect.
	Known func(ed25519.PublicKey) bool
	// Serve reads a link until it ends.
	Serve func(link *Link, key ed25519.PublicKey)
	// Refused hears of each connection that was turned away.
	Refused func(address string, reason error)
	// Unauthenticated is the most connections that have yet to prove a key. One more
	// displaces the oldest, so that idle sockets cannot lock the parties out.
	Unauthenticated int
	// LinksPerKey is the most connections that one key may hold.
	LinksPerKey int
}

// Server serves links. Services that are registered with it answer gRPC on the same port, to the same keys.
type Server struct {
	*grpc.Server
	stop context.CancelFunc
}

// NewServer returns a server that has yet to be given its listener.
func NewServer(config ServerConfig) (*Server, error) {
	door := &doorman{ServerConfig: config, links: map[string]int{}}
	var err error
	door.tls, err = tlsConfig(config.Key, func(certificate *x509.Certificate) error {
		if !config.Known(keyOf(certificate)) {
			return errUnknownKey
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s := &Server{Server: newGRPCServer(door)}
	door.life, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Stop closes the listeners and every connection, and waits until the links have been served.
func (s *Server) Stop() {
	s.stop()
	s.Server.Stop()
}

var errUnknownKey = errors.New("its key is in no roster")

// doorman is the hub's gRPC credentials. It takes the links away from gRPC after their handshake.
type doorman struct {
	credentials.TransportCredentials // for the methods that a server does not call
	ServerConfig
	tls  *tls.Config
	life context.Context

	mu        sync.Mutex
	strangers list.List // of net.Conn, oldest first
	links     map[string]int
}

func (d *doorman) Clone() credentials.TransportCredentials { return d }

func (*doorman) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

func (d *doorman) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	defer context.AfterFunc(d.life, func() { _ = raw.Close() })()
	c, err := d.authenticate(raw)
	if err != nil {
		return nil, nil, err
	}
	if !c.isLink() {
		return c, c, nil
	}
	_ = raw.SetDeadline(time.Time{}) // it fails only once closed, which the link finds
	link := newLink(c)
	link.Post(Frame{Kind: kindPing}) // see secure
	d.Serve(link, c.key)
	link.Close()
	<-link.stopped
	return nil, nil, credentials.ErrConnDispatched
}

func (d *doorman) authenticate(raw net.Conn) (*conn, error) {
	defer d.queue(raw)()
	s := newSocket(raw)
	secured := tls.Server(s, d.tls)
	if err := secured.Handshake(); err != nil {
		// Health checks of load balancers connect and hang up.
		if !hungUp(err) {
			d.Refused(raw.RemoteAddr().String(), err)
		}
		if errors.Is(err, errUnknownKey) {
			// Closing with unread bytes would reset the connection, and lose the alert.
			_ = raw.SetReadDeadline(time.Now().Add(time.Second))
			_, _ = io.CopyN(io.Discard, raw, 64<<10)
		}
		return nil, err
	}
	c := newConn(secured, s)
	c.onClose = sync.OnceFunc(func() { d.count(c.key, -1) })
	if d.count(c.key, 1) > d.LinksPerKey {
		err := fmt.Errorf("its key already holds %d connections", d.LinksPerKey)
		d.Refused(raw.RemoteAddr().String(), err)
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func hungUp(err error) bool {
	endings := []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE, net.ErrClosed}
	return slices.ContainsFunc(endings, func(ending error) bool { return errors.Is(err, ending) })
}

// queue counts raw among the strangers until leave is called.
func (d *doorman) queue(raw net.Conn) (leave func()) {
	d.mu.Lock()
	place := d.strangers.PushBack(raw)
	var oldest net.Conn
	if d.strangers.Len() > d.Unauthenticated {
		oldest = d.strangers.Remove(d.strangers.Front()).(net.Conn)
	}
	d.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close()
		d.Refused(oldest.RemoteAddr().String(), fmt.Errorf("it is the oldest of over %d connections that have not proved a key", d.Unauthenticated))
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.strangers.Remove(place)
	}
}

func (d *doorman) count(key ed25519.PublicKey, change int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.links[string(key)] + change
	d.links[string(key)] = n
	if n == 0 {
		delete(d.links, string(key))
	}
	return n
}
