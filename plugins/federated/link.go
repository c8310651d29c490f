package federated

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/wire"
)

const (
	// firstPatience is short: a hub that has never answered is more likely misaddressed than down.
	firstPatience = 4 * time.Second
	// cutPatience replaces it once something at the address has taken a connection.
	cutPatience  = time.Minute
	firstPause   = 20 * time.Millisecond
	longestPause = time.Second
	warnEvery    = 30 * time.Second
)

// dial greets the hub, again and again with growing pauses while retry allows.
// A refusal is final.
func (p *party) dial(ctx context.Context, retry func(error) bool) (*wire.Greeting, error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		p.mu.Lock()
		join := p.join
		p.mu.Unlock()
		greeting, err := wire.Greet(ctx, p.address, p.id, join)
		if _, refused := errors.AsType[*communicator.Error](err); err == nil || refused || !retry(err) || !sleep(ctx, pause) {
			return greeting, err
		}
	}
}

// sleep waits for about d, so that parties that were cut off together do not all return together.
func sleep(ctx context.Context, d time.Duration) (whole bool) {
	select {
	case <-time.After(d/2 + rand.N(d)):
		return true
	case <-ctx.Done():
		return false
	}
}

func (p *party) firstDial(ctx context.Context) (*wire.Greeting, error) {
	began, patience := time.Now(), firstPatience
	greeting, err := p.dial(ctx, func(err error) bool {
		if errors.Is(err, wire.ErrCut) && patience != cutPatience {
			patience = cutPatience
			p.log.Warn("the first link to the hub was cut; dialling again", "reason", err, "limit", patience)
		}
		return errors.Is(err, wire.ErrUnreachable) && time.Since(began) < patience
	})
	if errors.Is(err, wire.ErrUnreachable) {
		err = fmt.Errorf("%w; check that the hub is running, that the address is right, and that a firewall or HTTPS_PROXY lets the connection out (`fedcomm doctor` tells which)", err)
	}
	return greeting, err
}

// maintain serves one link after another, until the job is over.
func (p *party) maintain(greeting *wire.Greeting) {
	defer close(p.gone)
	for {
		began := time.Now()
		cut, over := p.serve(greeting)
		if over != nil || p.life.Err() != nil {
			p.finish(over)
			return
		}
		p.log.Warn("the link to the hub was cut; dialling again", "reason", cut)
		if time.Since(began) < longestPause {
			sleep(p.life, firstPause)
		}
		cutAt := time.Now()
		if greeting, over = p.redial(greeting.Grace); over != nil {
			p.finish(over)
			return
		}
		p.log.Info("the link to the hub is back", "after", time.Since(cutAt).Round(time.Millisecond))
	}
}

func (p *party) finish(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cause == nil {
		cause = context.Cause(p.life)
	}
	p.fail(cause)
}

func (p *party) redial(grace time.Duration) (*wire.Greeting, error) {
	ctx, cancel := context.WithTimeout(p.life, grace)
	defer cancel()
	warned, reason := time.Now(), wire.ErrUnreachable
	greeting, err := p.dial(ctx, func(err error) bool {
		if ctx.Err() == nil {
			reason = err
		}
		if time.Since(warned) > warnEvery {
			warned = time.Now()
			p.log.Warn("still no link to the hub", "reason", err, "limit", grace)
		}
		return true
	})
	if _, refused := errors.AsType[*communicator.Error](err); err != nil && !refused {
		err = communicator.Errorf(communicator.ErrPeerLost, communicator.NoRank,
			"the hub was lost: no link for %v: %v; check the hub and the network, then start the job again at every party", grace, reason)
	}
	return greeting, err
}

// serve reads a link until it is cut, or the job is over.
func (p *party) serve(greeting *wire.Greeting) (cut, over error) {
	defer greeting.Close()
	defer context.AfterFunc(p.life, greeting.Close)()
	p.resume(greeting)
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.link = nil
	}()
	for {
		f, err := greeting.Receive()
		switch {
		case err != nil:
			return err, nil
		case f.Kind == wire.KindFail:
			return nil, wire.ReadCause(f.Body.Bytes, p.info.Size).Err()
		case f.Kind == wire.KindLeft && f.Peer == p.info.Rank:
			return nil, communicator.ErrClosed
		}
		p.mu.Lock()
		if err := p.receive(f); err != nil {
			p.abandon(p.tampered(err))
		}
		p.mu.Unlock()
		f.Body.Free()
	}
}

// resume adopts a link, and sends whatever its hub lacks.
func (p *party) resume(greeting *wire.Greeting) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.link, p.shortest = greeting.Link, greeting.RoundTrip
	if greeting.Address == greeting.LocalAddress() {
		p.post(wire.Frame{Kind: wire.KindDirect})
	}
	for id, g := range p.groups {
		g.resend(greeting.Pieces[id])
	}
	for rank, peer := range p.peers {
		peer.resend(greeting.Messages[rank])
	}
	if p.farewell.Kind != 0 {
		p.post(p.farewell)
	}
}

// receive acts on a frame from the hub, and shares its body if it keeps it. An
// error is something that no sound hub does. The caller holds p.mu.
func (p *party) receive(f wire.Frame) error {
	if f.Peer >= p.info.Size {
		return fmt.Errorf("it named rank %d", f.Peer)
	}
	if p.failure != nil {
		return nil
	}
	switch g := p.groups[f.Stream]; {
	case f.Kind == wire.KindStart:
		const id = wire.IncarnationSize
		session := f.Body.Bytes
		if len(session) != id*p.info.Size || !bytes.Equal(session[id*p.info.Rank:][:id], p.join.Incarnation) ||
			p.join.Session != nil && !bytes.Equal(session, p.join.Session) {
			return errors.New("it started another job than the one that this party joined")
		}
		p.join.Session = slices.Clone(session)
		p.changed.notify()
	case f.Kind == wire.KindWaiting && p.join.Session == nil:
		p.absent, _ = wire.ReadRanks(f.Body.Bytes, p.info.Size) // only for the log
	case f.Kind == wire.KindLeft && !p.left[f.Peer]:
		p.left[f.Peer], p.join.Left = true, append(p.join.Left, f.Peer)
		if peer := p.peers[f.Peer]; peer != nil {
			peer.changed.notify()
			p.changed.notify()
		}
	case f.Kind == wire.KindMessage:
		return p.peer(f.Peer).receive(f)
	case f.Kind == wire.KindAck:
		p.peer(f.Peer).acknowledged(f)
	case g != nil:
		return g.receive(f)
	}
	return nil
}
