package relay

import (
	"context"
	"crypto/tls"
	"sync"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// Listener is an agent's end. Every field is required.
type Listener struct {
	Address  string // of the hub
	Identity roster.Identity
	// Online is called when the hub has welcomed the agent.
	Online func()
	// Serve is called in a goroutine of its own for each session, which ends when it returns.
	Serve func(*Session)
	// Failed hears of each connection that proved no key of the roster.
	Failed func(error)

	serving sync.WaitGroup
}

// Listen dials the hub and takes sessions, until the link or ctx ends. It returns the cause.
func (l *Listener) Listen(ctx context.Context) error {
	hub, err := dialLink(ctx, l.Address, l.Identity, hubwire.ToListen)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, hub.Close)()
	l.Online()
	return hub.serve(func(c *conn) {
		l.serving.Go(func() {
			defer c.Close()
			s, err := secure(ctx, c, tls.Server, l.Identity, l.Identity.Roster.Parties)
			if err != nil {
				l.Failed(err)
				return
			}
			l.Serve(s)
		})
	})
}

// Wait returns when every call of Serve has. Listen must have returned.
func (l *Listener) Wait() { l.serving.Wait() }

// Dialer is a submitter's end. Its sessions share one link, which it makes again after a cut.
type Dialer struct {
	address string
	id      roster.Identity
	turn    chan struct{} // held by whoever uses hub
	hub     *link
}

// NewDialer connects to nobody yet.
func NewDialer(address string, id roster.Identity) *Dialer {
	return &Dialer{address: address, id: id, turn: make(chan struct{}, 1)}
}

// Dial opens a session with the agent at a place in the roster.
func (d *Dialer) Dial(ctx context.Context, place int) (*Session, error) {
	c, err := d.connect(ctx, place)
	if err != nil {
		return nil, err
	}
	s, err := secure(ctx, c, tls.Client, d.id, d.id.Roster.Parties[place:place+1])
	if err != nil {
		_ = c.Close()
	}
	return s, err
}

// Reach makes sure of a link to the hub.
func (d *Dialer) Reach(ctx context.Context) error {
	_, err := d.link(ctx)
	return err
}

func (d *Dialer) connect(ctx context.Context, place int) (*conn, error) {
	hub, err := d.link(ctx)
	if err != nil {
		return nil, err
	}
	return hub.connect(place)
}

func (d *Dialer) link(ctx context.Context) (*link, error) {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if d.hub != nil && !d.hub.ended() {
		return d.hub, nil
	}
	hub, err := dialLink(ctx, d.address, d.id, hubwire.ToSubmit)
	if err != nil {
		return nil, err
	}
	d.hub = hub
	go hub.serve(nil) //nolint:errcheck // each connection is given the cause
	return hub, nil
}

// Close ends every session. No call of Dial may be in progress.
func (d *Dialer) Close() {
	if d.hub != nil {
		d.hub.Close()
	}
}
