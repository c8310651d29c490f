package tcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/handshake"
)

// spareUnauthenticated is how many connections may wait to prove the token, beyond two for each rank.
const spareUnauthenticated = 256

var errEnded = errors.New("this rank is done with the job or the group")

// acceptor listens, and passes on the connections that prove the token.
type acceptor struct {
	dialer *dialer
	tasks  *tasks
	log    hclog.Logger
	// route takes over a connection, and calls agree before anything else is sent on
	// it. Or it returns an error, which the dialler gets if it is a *communicator.Error.
	route     func(conn net.Conn, h hello, agree func() error) error
	listeners []net.Listener

	mu              sync.Mutex
	unauthenticated []net.Conn // oldest first
}

func listen(network, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), network, address)
}

// open binds this rank's listeners, and returns how to reach them.
func (a *acceptor) open(source string) (peerAddress, error) {
	o := a.dialer.options
	listener, err := o.bind(source)
	if err != nil {
		return peerAddress{}, communicator.Errorf(communicator.ErrInvalid, o.rank, "rank %d cannot listen: %v", o.rank, err)
	}
	a.listeners = append(a.listeners, listener)
	mine := peerAddress{Address: o.advertised(source, listener.Addr().(*net.TCPAddr).Port), Host: o.host}
	a.log.Debug("listening", "on", listener.Addr().String(), "advertised", mine.Address.String())
	if !o.sharedMemory {
		return mine, nil
	}
	// An abstract socket leaves no file, and only this network namespace sees it.
	name := "@fedcomm-" + rand.Text()
	local, err := listen("unix", name)
	if err != nil {
		a.log.Warn("cannot share memory; using TCP", "error", err)
		return mine, nil
	}
	a.listeners = append(a.listeners, local)
	mine.Socket = name
	return mine, nil
}

// serve starts to accept connections.
func (a *acceptor) serve() {
	for _, listener := range a.listeners {
		a.tasks.start(func() {
			for {
				conn, err := listener.Accept()
				if errors.Is(err, net.ErrClosed) {
					return
				}
				if err != nil {
					a.log.Warn("cannot accept a connection", "error", err)
					wait.Sleep(a.tasks.ctx, time.Second)
					continue
				}
				a.admit(conn)
			}
		})
	}
}

func (a *acceptor) close() {
	for _, listener := range a.listeners {
		_ = listener.Close() // nothing depends on it any more
	}
}

// admit starts a handshake. Strangers that sit on the port lose their places,
// oldest first, so they can neither keep a rank out nor use up descriptors.
func (a *acceptor) admit(raw net.Conn) {
	a.mu.Lock()
	a.unauthenticated = append(a.unauthenticated, raw)
	if len(a.unauthenticated) > 2*a.dialer.size+spareUnauthenticated {
		_ = a.unauthenticated[0].Close()
		a.unauthenticated = a.unauthenticated[1:]
	}
	a.mu.Unlock()

	started := a.tasks.start(func() {
		if err := a.answer(raw); err != nil {
			a.log.Log(refusalLevel(err), "refused a connection", "from", fmt.Sprint(raw.RemoteAddr()), "reason", err)
			_ = raw.Close()
		}
	})
	if !started {
		_ = raw.Close()
	}
}

// refusalLevel warns of what may be a misconfigured rank, and not of every port scan.
func refusalLevel(err error) hclog.Level {
	for _, known := range []error{handshake.ErrToken, handshake.ErrVersion, handshake.ErrEncryption} {
		if errors.Is(err, known) {
			return hclog.Warn
		}
	}
	if errors.As(err, new(*communicator.Error)) {
		return hclog.Warn
	}
	return hclog.Debug
}

func (a *acceptor) answer(raw net.Conn) error {
	ctx, cancel := context.WithTimeout(a.tasks.ctx, handshakeLimit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	var h hello
	session, err := handshake.Accept(raw, a.dialer.security, &h)
	stop()

	a.mu.Lock()
	a.unauthenticated = slices.DeleteFunc(a.unauthenticated, func(c net.Conn) bool { return c == raw })
	a.mu.Unlock()
	if err != nil {
		return err
	}
	// The answer fits the empty socket, so it may be written under a lock.
	err = a.route(session.Conn, h, func() error { return session.Answer(answer{Generation: a.dialer.generation}) })
	if refusal, ok := errors.AsType[*communicator.Error](err); ok {
		_ = session.Answer(answer{Refusal: refusal}) // the dialler fails either way
	}
	return err
}
