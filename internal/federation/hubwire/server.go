package hubwire

import (
	"container/list"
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
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"

	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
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

// NewServer returns a gRPC server for links. Other services may be added to it.
func NewServer(config ServerConfig) (*grpc.Server, error) {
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
	server := grpc.NewServer(
		grpc.Creds(door), grpc.ConnectionTimeout(dialLimit), grpc.MaxConcurrentStreams(1), grpc.MaxHeaderListSize(8<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: PingInterval * 3 / 2, Timeout: PingTimeout, MaxConnectionIdle: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: PingInterval / 2, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow), grpc.MaxRecvMsgSize(headSize+MaxBody),
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(writeSize), experimental.BufferPool(bufpool.Bytes), grpc.WaitForHandlers(true))
	description := linkStream
	description.Handler = func(_ any, s grpc.ServerStream) error {
		from, _ := peer.FromContext(s.Context())
		c := from.AuthInfo.(*conn)
		link := newLink(s, c, func() { _ = c.Close() })
		config.Serve(link, c.key)
		link.Close()
		<-link.stopped
		return nil
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: service, Streams: []grpc.StreamDesc{description}}, nil)
	return server, nil
}

var errUnknownKey = errors.New("its key is in no roster")

// doorman is the hub's credentials.
type doorman struct {
	handshaker
	ServerConfig
	tls *tls.Config

	mu        sync.Mutex
	strangers list.List // of net.Conn, oldest first
	links     map[string]int
}

func (d *doorman) Clone() credentials.TransportCredentials { return d }

func (d *doorman) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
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
		return nil, nil, err
	}
	c := newConn(secured, s)
	c.onClose = sync.OnceFunc(func() { d.count(c.key, -1) })
	if d.count(c.key, 1) > d.LinksPerKey {
		err := fmt.Errorf("its key already holds %d connections", d.LinksPerKey)
		d.Refused(raw.RemoteAddr().String(), err)
		return nil, nil, errors.Join(err, c.Close())
	}
	return c, c, nil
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
