//go:build mpi

package mpi

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// A note is a kind, two numbers and a body.
const noteHead = 1 + 8 + 8

// The kinds of note, with what their numbers hold.
const (
	noteMessage   = iota // the tag
	noteTaken            // the tag
	noteHeartbeat        //
	noteAbort            // the code, and the rank at fault
	noteFailure          // the same, for the world's collectives only
	noteQuestion         // its number
	noteAnswer           // the question's number, and the gates reached
	noteFarewell         // the gates passed, and the gates reached
	noteParted           // nothing, and the gates reached
)

// mostUnread bounds the messages that a receiver holds for one peer and tag.
const mostUnread = 8

type route struct {
	peer int
	tag  uint64
}

// tell starts to send a note. Notes to one peer arrive in order.
func (b *backend) tell(to int, kind byte, first, second uint64, body []byte) {
	if p := &b.peers[to]; to == b.info.Rank || p.left || p.lost {
		return
	}
	o := newOperation(noteHead + len(body))
	note := binary.LittleEndian.AppendUint64(append(o.bytes()[:0], kind), first)
	copy(o.bytes()[len(binary.LittleEndian.AppendUint64(note, second)):], body)
	if err := o.send(to); err != nil {
		b.lose(to, "cannot be reached: "+err.Error())
		return
	}
	b.sending = append(b.sending, o)
	if kind != noteHeartbeat {
		b.active = time.Now()
	}
}

func (b *backend) announce(kind byte, cause *communicator.Error) {
	for rank := range b.peers {
		if !b.closing { // the farewell is a rank's last note
			b.tell(rank, kind, uint64(cause.Code), uint64(cause.Rank), []byte(cause.Message))
		}
	}
}

func (b *backend) flushed() bool {
	return !slices.ContainsFunc(b.sending, func(o operation) bool { return !b.peers[o.peer()].lost })
}

func (b *backend) sayFarewell() {
	b.peers[b.info.Rank].parted, b.closing = true, true
	for rank := range b.peers {
		b.tell(rank, noteFarewell, b.world.passed, b.world.posted, []byte(b.world.lastCall()))
	}
}

// progress lets MPI work, and acts on the notes that have come.
func (b *backend) progress() {
	var failed error
	done := func(o operation) bool {
		done, err := o.done()
		failed = cmp.Or(failed, err)
		return done && err == nil
	}
	b.sending = slices.DeleteFunc(b.sending, func(o operation) bool {
		if !done(o) {
			return false
		}
		o.free()
		return true
	})
	for {
		o, found, err := nextNote()
		failed = cmp.Or(failed, err)
		if !found || err != nil {
			break
		}
		b.arriving = append(b.arriving, o)
	}
	var behind []int // peers with an earlier note still on its way
	b.arriving = slices.DeleteFunc(b.arriving, func(o operation) bool {
		if slices.Contains(behind, o.peer()) || !done(o) {
			behind = append(behind, o.peer())
			return false
		}
		b.read(o)
		return true
	})
	if failed != nil {
		b.fail(failed)
	}
	b.world.keepPromise()
}

func (b *backend) read(o operation) {
	note, from, p := o.bytes(), o.peer(), &b.peers[o.peer()]
	if len(note) < noteHead {
		o.free()
		b.fail(communicator.Errorf(communicator.ErrFailed, from, "rank %d sent a note that makes no sense; install one build of the mpi plugin on all nodes", from))
		return
	}
	kind, first, second, body := note[0], binary.LittleEndian.Uint64(note[1:]), binary.LittleEndian.Uint64(note[9:]), note[noteHead:]
	b.pulse.hear(from)
	if kind != noteHeartbeat {
		b.active = time.Now()
	}
	switch r := (route{from, first}); kind {
	case noteMessage:
		b.inbox[r] = append(b.inbox[r], o)
		return
	case noteTaken:
		b.unread[r]--
		if b.unread[r] <= 0 {
			delete(b.unread, r)
		}
	case noteAbort, noteFailure:
		cause := communicator.Errorf(communicator.Code(first), int(second), "%s", body)
		if kind == noteFailure {
			b.world.failure = cmp.Or(b.world.failure, error(cause))
			break
		}
		b.failure = cmp.Or(b.failure, error(cause))
		if cause.Code == communicator.ErrPeerLost && cause.Rank >= 0 && cause.Rank < len(b.peers) {
			b.peers[cause.Rank].lost = true
		}
	case noteQuestion:
		if !b.closing {
			b.tell(from, noteAnswer, first, b.world.posted, nil)
		}
	case noteAnswer:
		p.answered, p.posted = first, second
	case noteFarewell:
		if !b.closing { // two farewells that cross confirm each other
			b.tell(from, noteParted, 0, b.world.posted, nil)
		}
		p.left, p.parted, p.passed, p.posted, p.farewell = true, true, first, second, string(body)
		b.world.departed = append(b.world.departed, from)
	case noteParted:
		p.parted, p.posted = true, second
	}
	o.free()
}

func (b *backend) leftError(rank int) error {
	return communicator.Errorf(communicator.ErrPeerLeft, rank,
		"rank %d closed its communicator %s; keep every rank open until the others are done with it", rank, b.peers[rank].farewell)
}

func (b *backend) Send(ctx context.Context, peer int, tag uint64, message []byte) error {
	r := route{peer, tag}
	return b.await(ctx, func() (bool, error) {
		switch {
		case b.failure != nil:
			return false, b.failure
		case b.peers[peer].left:
			return false, b.leftError(peer)
		case b.unread[r] >= mostUnread:
			return false, nil
		}
		b.unread[r]++
		b.tell(peer, noteMessage, tag, 0, message)
		return true, b.failure
	})
}

func (b *backend) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (n int, err error) {
	r := route{peer, tag}
	err = b.await(ctx, func() (bool, error) {
		queue := b.inbox[r]
		switch {
		case b.failure != nil:
			return false, b.failure
		case len(queue) == 0 && b.peers[peer].left:
			return false, b.leftError(peer)
		case len(queue) == 0:
			return false, nil
		}
		b.inbox[r] = queue[1:]
		if len(queue) == 1 {
			delete(b.inbox, r)
		}
		message := queue[0].bytes()[noteHead:]
		n = len(message)
		copy(buf, message)
		queue[0].free()
		b.tell(peer, noteTaken, tag, 0, nil)
		return true, nil
	})
	return n, err
}
