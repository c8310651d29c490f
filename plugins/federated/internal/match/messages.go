package match

import (
	"errors"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// pair holds the messages from one party to another until they have arrived.
type pair struct {
	next, arrived uint64
	queue         []hubwire.Frame
}

func (j *job) pair(from, to int) *pair {
	sender, receiver := &j.parties[from], &j.parties[to]
	if sender.to[to] == nil {
		if sender.to == nil {
			sender.to = map[int]*pair{}
		}
		if receiver.from == nil {
			receiver.from = map[int]*pair{}
		}
		route := new(pair)
		sender.to[to], receiver.from[from] = route, route
		j.flows++
		j.hold(2 * memberCost)
	}
	return sender.to[to]
}

func (j *job) forward(from int, f hubwire.Frame) error {
	to := f.Peer
	route := j.pair(from, to)
	if f.Index < route.next || j.parties[to].left {
		return nil
	}
	// A gap means that an earlier hub delivered the messages before this one.
	if f.Index > route.next && len(route.queue) > 0 {
		return errors.New("a message out of turn")
	}
	f.Peer = from
	route.next, route.queue = f.Index+1, append(route.queue, f.Share())
	j.hold(f.Size())
	j.post(to, f.Share())
	return nil
}

func (j *job) acknowledge(to int, f hubwire.Frame) {
	route := j.pair(f.Peer, to)
	route.arrived, route.next = max(route.arrived, f.Index), max(route.next, f.Index)
	j.discard(route, route.arrived)
	j.post(f.Peer, hubwire.Frame{Kind: hubwire.KindAck, Peer: to, Index: route.arrived, Credit: j.credit()})
}

func (j *job) discard(route *pair, below uint64) {
	for len(route.queue) > 0 && route.queue[0].Index < below {
		j.hold(-route.queue[0].Size())
		route.queue[0].Body.Free()
		route.queue[0] = hubwire.Frame{}
		route.queue = route.queue[1:]
	}
}

// replayMessages gives a new link the messages and receipts that the old one may have lost.
func (j *job) replayMessages(rank int) {
	p := &j.parties[rank]
	for _, route := range p.from {
		for _, f := range route.queue {
			j.post(rank, f.Share())
		}
	}
	for to, route := range p.to {
		j.post(rank, hubwire.Frame{Kind: hubwire.KindAck, Peer: to, Index: route.arrived, Credit: j.credit()})
	}
}
