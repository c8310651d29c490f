package federated

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/secure"
)

const (
	// tagWindow is how far Send may run ahead of Receive, under one tag.
	tagWindow = hubwire.MaxWindow
	// refundFrom is how much a receiver takes before it says so.
	refundFrom = 1 << 20
	// mostTags is how many tags may wait for a refund.
	mostTags = 1024
	// mostUnread bounds the messages that wait for Receive, under all tags.
	mostUnread = 1 << 30

	// A message's Method says whether it is the caller's, or a refund to a tag's window.
	methodData, methodRefund hubwire.Method = 0, 1
)

// peer is the two streams of messages between this party and another. Each is
// numbered and acknowledged end to end. The party's lock guards it.
type peer struct {
	party   *party
	rank    int
	changed wait.Signal

	out     *secure.Tunnel
	next    uint64
	sent    queue[hubwire.Frame] // not yet acknowledged
	pending int                  // their size
	ahead   map[uint64]int       // by tag: sent and not refunded

	in      *secure.Tunnel
	arrived uint64
	inbox   map[uint64]*queue[message]
	taken   map[uint64]int // by tag: received and not refunded
}

type message struct {
	bytes []byte
	body  hubwire.Buffer // that holds them
}

func (p *party) peer(rank int) *peer {
	if p.peers[rank] == nil {
		p.peers[rank] = &peer{party: p, rank: rank, ahead: map[uint64]int{}, inbox: map[uint64]*queue[message]{}, taken: map[uint64]int{}}
	}
	return p.peers[rank]
}

func (p *party) hasLeft(rank int) error {
	return communicator.Errorf(communicator.ErrPeerLeft, rank, "%s has left the job; keep it open until the others are done with it", p.info.Describe(rank))
}

func (p *party) Send(ctx context.Context, rank int, tag uint64, data []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	to, cost := p.peer(rank), hubwire.Cost(len(data))
	err := p.await(ctx, &to.changed, func() bool {
		return p.left[rank] || to.ahead[tag]+cost <= tagWindow && (to.pending == 0 || to.pending+cost <= p.credit)
	})
	if err != nil {
		return err
	}
	if p.left[rank] {
		return p.hasLeft(rank)
	}
	to.ahead[tag] += cost
	return to.send(methodData, tag, data)
}

func (p *party) Receive(ctx context.Context, rank int, tag uint64, buf []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from := p.peer(rank)
	if err := p.await(ctx, &from.changed, func() bool { return from.inbox[tag] != nil || p.left[rank] }); err != nil {
		return 0, err
	}
	inbox := from.inbox[tag]
	if inbox == nil {
		return 0, p.hasLeft(rank)
	}
	m := inbox.pop()
	if inbox.len() == 0 {
		delete(from.inbox, tag)
	}
	defer m.body.Free()
	copy(buf, m.bytes)
	p.unread -= hubwire.Cost(len(m.bytes))
	from.taken[tag] += hubwire.Cost(len(m.bytes))
	return len(m.bytes), from.refund(tag)
}

// refund lets the sender go on, once that is worth a message.
func (e *peer) refund(tag uint64) error {
	send := func(tag uint64) error {
		defer delete(e.taken, tag)
		return e.send(methodRefund, tag, binary.LittleEndian.AppendUint32(nil, uint32(e.taken[tag])))
	}
	if e.taken[tag] >= refundFrom {
		return send(tag)
	}
	if len(e.taken) > mostTags {
		for tag := range e.taken {
			if err := send(tag); err != nil {
				return err
			}
		}
	}
	return nil
}

// tunnels prepares encryption, if the job has it.
func (e *peer) tunnels() error {
	if p := e.party; p.join.Masked && e.out == nil {
		if p.world == nil {
			return errors.New("a message came before the world had its keys")
		}
		e.out, e.in = p.world.Tunnel(e.rank), p.world.Tunnel(e.rank)
	}
	return nil
}

func (e *peer) send(method hubwire.Method, tag uint64, data []byte) error {
	p, f := e.party, hubwire.Frame{Kind: hubwire.KindMessage, Method: method, Peer: e.rank, Stream: tag, Index: e.next}
	if err := e.tunnels(); err != nil {
		return err
	}
	if e.out == nil {
		f.Body = hubwire.Concat(data)
	} else if err := e.out.Seal(&f, data); err != nil {
		p.abandon(p.tampered(err))
		return p.failure
	}
	e.next, e.pending = e.next+1, e.pending+f.Size()
	e.sent.push(f)
	p.post(f)
	return nil
}

// resend repeats, for a hub that has had the messages before from, the others and the last receipt.
func (e *peer) resend(from uint64) {
	for _, f := range e.sent.all() {
		if f.Index >= from {
			e.party.post(f)
		}
	}
	e.acknowledge()
}

func (e *peer) acknowledge() {
	e.party.post(hubwire.Frame{Kind: hubwire.KindAck, Peer: e.rank, Index: e.arrived})
}

func (e *peer) acknowledged(f hubwire.Frame) {
	for e.sent.len() > 0 && e.sent.all()[0].Index < f.Index {
		sent := e.sent.pop()
		e.pending -= sent.Size()
		sent.Body.Free()
	}
	e.party.credit = min(f.Credit, hubwire.MaxWindow)
	e.changed.Notify()
	e.party.changed.Notify()
}

func (e *peer) receive(f hubwire.Frame) (err error) {
	p, data := e.party, f.Body.Bytes
	if f.Index < e.arrived {
		return nil // sent again, and its receipt is on its way
	}
	if f.Index > e.arrived {
		return errors.New("it dropped a message")
	}
	err = e.tunnels()
	if err == nil && e.in != nil {
		data, err = e.in.Open(&f)
	}
	switch {
	case err != nil:
		return err
	case f.Method == methodRefund && len(data) == 4:
		e.ahead[f.Stream] -= int(binary.LittleEndian.Uint32(data))
		if e.ahead[f.Stream] <= 0 {
			delete(e.ahead, f.Stream)
		}
	case f.Method != methodData || len(data) > communicator.MaxMessage:
		return errors.New("it passed on a message that no party would send")
	default:
		if e.inbox[f.Stream] == nil {
			e.inbox[f.Stream] = new(queue[message])
		}
		e.inbox[f.Stream].push(message{data, f.Share().Body})
		p.unread += hubwire.Cost(len(data))
	}
	e.arrived++
	e.acknowledge()
	e.changed.Notify()
	if p.unread > mostUnread {
		p.abandon(communicator.Errorf(communicator.ErrFailed, e.rank, "%s holds over 1 GiB of messages that it has not received, the last from %s; receive them sooner, or send under fewer tags",
			p.info.Describe(p.info.Rank), p.info.Describe(e.rank)))
	}
	return nil
}
