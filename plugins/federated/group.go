package federated

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/secure"
)

// group is a numbered stream of steps. In each, every member gives the hub a
// piece, and gets a result.
type group struct {
	party   *party
	members communicator.Membership
	arrived chan struct{} // holds a token after a result or the end has come

	// These belong to Run.
	run      run
	keys     *secure.Keys // nil without secure aggregation
	lastCall uint64
	floats   struct{ chunks, repeated int } // masked sums' parts, and how many needed wider lanes

	// The party's lock guards these.
	pieces  queue[hubwire.Frame] // from step first on, as sent: a mask must never cover a second encoding
	first   uint64
	have    uint64               // results that have come
	results queue[hubwire.Frame] // those that Run has not taken
	cause   *hubwire.Cause
	answers int // to Missing
	missing []int
}

func (p *party) OpenGroup(_ context.Context, members communicator.Membership) (communicator.Group, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure != nil {
		return nil, p.failure
	}
	if p.join.Masked && len(members.Ranks) == 2 && p.info.Size > 2 && !p.warnedOfPair {
		p.warnedOfPair = true
		p.log.Warn(pairWarning, "group", p.info.DescribeAll(members.Ranks))
	}
	g := &group{party: p, members: members, arrived: make(chan struct{}, 1)}
	g.run.group = g
	p.groups[members.ID] = g
	g.resend(0)
	return g, nil
}

// resend opens the group on a link whose hub has had the pieces before step from.
func (g *group) resend(from uint64) {
	g.party.post(hubwire.Frame{Kind: hubwire.KindOpen, Stream: g.members.ID, Index: g.first, Ack: g.have, Body: hubwire.Ranks(g.members.Ranks)})
	for _, piece := range g.pieces.all() {
		if piece.Index >= from {
			g.party.post(piece)
		}
	}
	if g.cause != nil {
		g.postEnd()
	}
}

// send gives the hub this member's piece of the next step, and returns the window.
func (g *group) send(piece hubwire.Frame) (window int) {
	p := g.party
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.cause == nil && p.failure == nil {
		piece.Kind, piece.Stream, piece.Index, piece.Ack = hubwire.KindPiece, g.members.ID, g.first+uint64(g.pieces.len()), g.have
		g.pieces.push(piece)
		p.post(piece)
	}
	return p.window()
}

// take waits for the next result, whose piece was sent at the time given.
func (g *group) take(ctx context.Context, sent time.Time) (hubwire.Frame, error) {
	p := g.party
	for ctx.Err() == nil {
		p.mu.Lock()
		if g.results.len() > 0 {
			p.shortest = min(p.shortest, time.Since(sent))
			defer p.mu.Unlock()
			return g.results.pop(), nil
		}
		cause, failure := g.cause, p.failure
		p.mu.Unlock()
		if cause != nil {
			return hubwire.Frame{}, g.explain(cause)
		} else if failure != nil {
			return hubwire.Frame{}, failure
		}
		select {
		case <-g.arrived:
		case <-p.failed:
		case <-ctx.Done():
		}
	}
	return hubwire.Frame{}, context.Cause(ctx)
}

// explain does not let the hub blame the members for a mismatch that it made up.
func (g *group) explain(cause *hubwire.Cause) error {
	if cause.Code != communicator.ErrMismatch || g.keys == nil {
		return cause.Err()
	}
	if !g.keys.Vouches(cause.Witnesses) {
		return g.party.caught(errors.New("it reported calls that no party made"))
	}
	a, b := cause.Witnesses[0], cause.Witnesses[1]
	return g.party.info.Mismatch(g.members.Ranks[a.Member], communicator.Header(a.Call), g.members.Ranks[b.Member], communicator.Header(b.Call))
}

// receive acts on a frame for this group. The caller holds the party's lock.
func (g *group) receive(f hubwire.Frame) error {
	p := g.party
	switch f.Kind {
	case hubwire.KindResult:
		if g.cause != nil {
			return nil
		}
		if f.Index != g.have || f.Index >= g.first+uint64(g.pieces.len()) {
			return errors.New("it sent a result out of turn")
		}
		g.have, p.credit = g.have+1, min(f.Credit, hubwire.MaxWindow)
		g.results.push(f.Share())
		g.discard(min(f.Ack, g.have))
		g.wake()
	case hubwire.KindEnd:
		g.end(hubwire.ReadCause(f.Body.Bytes, p.info.Size))
	case hubwire.KindForget:
		if g.cause == nil {
			return errors.New("it forgot a group that was in use")
		}
		g.discard(g.first + uint64(g.pieces.len()))
		delete(p.groups, g.members.ID)
		p.changed.Notify()
	case hubwire.KindWaiting:
		g.missing, _ = hubwire.ReadRanks(f.Body.Bytes, p.info.Size) // only for the log
		g.answers++
		p.changed.Notify()
	default:
	}
	return nil
}

func (g *group) discard(below uint64) {
	for ; g.first < below; g.first++ {
		g.pieces.pop().Body.Free()
	}
}

// settled reports whether no member can need this one's pieces. A failed group's results no longer matter.
func (g *group) settled() bool {
	return g.first >= g.have || g.cause != nil && g.cause.Code != communicator.ErrPeerLeft
}

func (g *group) wake() {
	select {
	case g.arrived <- struct{}{}:
	default:
	}
}

// end takes no more results, and tells the hub how many this member has.
func (g *group) end(cause *hubwire.Cause) {
	if g.cause == nil && g.party.failure == nil {
		g.cause = cause
		g.postEnd()
		g.wake()
		g.party.changed.Notify()
	}
}

func (g *group) postEnd() {
	g.party.post(hubwire.Frame{Kind: hubwire.KindEnd, Stream: g.members.ID, Index: g.have, Body: hubwire.JSON(g.cause)})
}

func (g *group) Missing(ctx context.Context) ([]int, error) {
	p := g.party
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link == nil {
		return nil, nil
	}
	asked := g.answers
	p.post(hubwire.Frame{Kind: hubwire.KindAsk, Stream: g.members.ID})
	if err := p.await(ctx, &p.changed, func() bool { return g.answers > asked || g.cause != nil }); err != nil {
		return nil, err
	}
	return g.missing, nil
}

func (g *group) Fail(cause *communicator.Error) {
	p := g.party
	p.mu.Lock()
	defer p.mu.Unlock()
	g.end(hubwire.CauseOf(cause))
}

func (g *group) Close() error {
	if g.floats.chunks > 0 {
		g.party.log.Debug(fmt.Sprintf("masked float sums: chunks=%d repeated=%d", g.floats.chunks, g.floats.repeated))
	}
	info := g.party.info
	g.Fail(communicator.Errorf(communicator.ErrPeerLeft, info.Rank, "%s left after call %d; every rank must make the same calls", info.Describe(info.Rank), g.lastCall))
	return nil
}

// handshake makes the group's keys, in two steps before its first call.
func (g *group) handshake(ctx context.Context, call communicator.Header) error {
	p := g.party
	p.mu.Lock()
	session := p.join.Session
	p.mu.Unlock()
	h, err := secure.NewHandshake(p.id, p.join.Job, session, g.members)
	if err != nil {
		return err
	}
	step := func(method hubwire.Method, body []byte) (hubwire.Frame, error) {
		sent := time.Now()
		g.send(hubwire.Frame{Method: method, Claim: hubwire.Claim{Call: call}, Body: hubwire.Buffer{Bytes: body}})
		return g.take(ctx, sent)
	}
	hellos, err := step(hubwire.Gather, h.Hello())
	if err != nil {
		return err
	}
	defer hellos.Body.Free()
	parcels, err := h.Envelopes(hellos.Body.Bytes)
	if err != nil {
		return p.caught(err)
	}
	envelopes, err := step(hubwire.Route, parcels)
	if err != nil {
		return err
	}
	defer envelopes.Body.Free()
	g.keys, err = h.Finish(envelopes.Body.Bytes)
	if err != nil {
		return p.caught(err)
	}
	if g.members.ID == 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.world = h
	}
	return nil
}

// caught ends the whole job: a hub that has cheated once gets no second try.
func (p *party) caught(evidence error) error {
	cause := p.tampered(evidence)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.abandon(cause)
	return cause
}
