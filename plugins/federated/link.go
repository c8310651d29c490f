package federated

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// maintain serves one link after another, until the job is over.
func (p *party) maintain(greeting *hubwire.Greeting, joinLimit time.Duration) {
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
			wait.Sleep(p.life, firstPause)
		}
		cutAt := time.Now()
		greeting, over = p.redial(joinLimit)
		if over != nil {
			p.finish(over)
			return
		}
		p.log.Info("the link to the hub is back", "after", time.Since(cutAt).Round(time.Millisecond).String())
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

// serve reads a link until it is cut, or the job is over.
func (p *party) serve(greeting *hubwire.Greeting) (cut, over error) {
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
		case f.Kind == hubwire.KindFail:
			return nil, hubwire.ReadCause(f.Body.Bytes, p.info.Size).Err()
		case f.Kind == hubwire.KindLeft && f.Peer == p.info.Rank:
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
func (p *party) resume(greeting *hubwire.Greeting) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.link, p.shortest, p.grace = greeting.Link, greeting.RoundTrip, greeting.Grace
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
func (p *party) receive(f hubwire.Frame) error {
	if f.Peer >= p.info.Size {
		return fmt.Errorf("it named rank %d", f.Peer)
	}
	if p.failure != nil {
		return nil
	}
	switch g := p.groups[f.Stream]; {
	case f.Kind == hubwire.KindStart:
		const id = hubwire.IncarnationSize
		session := f.Body.Bytes
		if len(session) != id*p.info.Size || !bytes.Equal(session[id*p.info.Rank:][:id], p.join.Incarnation) ||
			p.join.Session != nil && !bytes.Equal(session, p.join.Session) {
			return errors.New("it started another job than the one that this party joined")
		}
		p.join.Session = slices.Clone(session)
		p.changed.Notify()
	case f.Kind == hubwire.KindWaiting && p.join.Session == nil:
		p.absent, _ = hubwire.ReadRanks(f.Body.Bytes, p.info.Size) // only for the log
	case f.Kind == hubwire.KindAway:
		p.reportAway(f.Body.Bytes)
	case f.Kind == hubwire.KindLeft && !p.left[f.Peer]:
		p.left[f.Peer], p.join.Left = true, append(p.join.Left, f.Peer)
		if peer := p.peers[f.Peer]; peer != nil {
			peer.changed.Notify()
			p.changed.Notify()
		}
	case f.Kind == hubwire.KindMessage:
		return p.peer(f.Peer).receive(f)
	case f.Kind == hubwire.KindAck:
		p.peer(f.Peer).acknowledged(f)
	case g != nil:
		return g.receive(f)
	}
	return nil
}

// reportAway logs the hub's list of the parties that have no link.
func (p *party) reportAway(list []byte) {
	away, _ := hubwire.ReadRanks(list, p.info.Size) // only for the log
	if len(away) == 0 {
		p.log.Info("every party has a link to the hub again")
		return
	}
	p.log.Warn("the hub has no link to "+p.info.DescribeAll(away)+"; waiting for it to come back", "limit", p.grace.String())
}
