// Package relay is how a submitter reaches the agents of other parties, though nobody but the hub
// opens a port. The hub relays bytes, and over them the two ends speak TLS 1.3 with their roster keys.
// So the hub can neither read, forge, alter, redirect nor replay what they say.
package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// maxIncoming is the most connections that a hub can make an agent hold.
const maxIncoming = 256

// These say why a connection has ended. Trying again may cure any of them.
var (
	ErrNoAgent    = errors.New("its agent is not online")
	errOverloaded = errors.New("its agent has too many connections, or a link does not keep up")
	errHungUp     = errors.New("the connection was closed")
)

// link carries many connections between this party and the hub.
type link struct {
	*hubwire.Link

	mu     sync.Mutex
	conns  map[uint64]*conn
	opened uint64
	err    error // why it has ended
}

func dialLink(ctx context.Context, address string, id roster.Identity, purpose hubwire.Purpose) (*link, error) {
	greeting, err := hubwire.Greet(ctx, address, id, hubwire.Join{Purpose: purpose, Roster: id.Roster.Fingerprint()})
	if err != nil {
		return nil, err
	}
	return &link{Link: greeting.Link, conns: map[uint64]*conn{}}, nil
}

// serve reads the link until it ends. It gives accept, which may be nil, each connection that a submitter opens.
func (l *link) serve(accept func(*conn)) error {
	for {
		f, err := l.Receive()
		if err != nil {
			return l.end(fmt.Errorf("the link to the hub was cut: %w", err))
		}
		if f.Kind == hubwire.KindFail {
			return l.end(hubwire.ReadCause(f.Body.Bytes, 0).Err())
		}
		l.receive(f, accept)
		f.Body.Free()
	}
}

func (l *link) receive(f hubwire.Frame, accept func(*conn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.conns[f.Stream]
	switch {
	case l.Backlog() > 4*maxUnread: // the hub does not read
		l.Close()
	case f.Kind == hubwire.KindConnect && c == nil && accept != nil && len(l.conns) < maxIncoming:
		accept(l.add(f.Stream))
	case f.Kind == hubwire.KindConnect:
		l.Post(hubwire.Overloaded.Frame(f.Stream))
	case c == nil:
	case f.Kind == hubwire.KindData:
		c.deliver(f.Body.Bytes)
	case f.Kind == hubwire.KindHangUp:
		c.end(reason(hubwire.HangUp(f.Index)))
	}
}

func reason(why hubwire.HangUp) error {
	switch why {
	case hubwire.NoAgent:
		return ErrNoAgent
	case hubwire.Overloaded:
		return errOverloaded
	default:
		return errHungUp
	}
}

// add makes a connection. The caller holds l.mu.
func (l *link) add(stream uint64) *conn {
	c := newConn(l, stream)
	l.conns[stream] = c
	return c
}

// connect asks the hub for a connection to the agent at a place in the roster.
func (l *link) connect(place int) (*conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return nil, l.err
	}
	l.opened++
	l.Post(hubwire.Frame{Kind: hubwire.KindConnect, Stream: l.opened, Peer: place})
	return l.add(l.opened), nil
}

func (l *link) remove(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns[c.stream] == c {
		delete(l.conns, c.stream)
		l.Post(hubwire.HungUp.Frame(c.stream))
	}
}

func (l *link) end(cause error) error {
	l.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = cause
	for _, c := range l.conns {
		c.end(cause)
	}
	return cause
}

func (l *link) ended() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err != nil
}
