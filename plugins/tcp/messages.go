package tcp

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

// Each tag has a window of its own, so a control link is never held up by
// messages that nobody receives, and what waits at the receiver is bounded.
const (
	window      = 2 << 20
	messageCost = 256 // counted on top of a message's bytes
)

// messages are Send and Receive.
type messages struct {
	mesh  *mesh
	boxes []mailbox // by rank
}

// mailbox is the traffic with one rank, by tag.
type mailbox struct {
	mu          wait.Cond
	inbox       map[uint64][][]byte
	held        map[uint64]int // the cost of the messages in inbox
	outstanding map[uint64]int // the cost of the messages that it has not received
}

func newMessages(m *mesh) *messages {
	s := &messages{mesh: m, boxes: make([]mailbox, len(m.peers))}
	m.handlers[frameMessage] = s.deliver
	m.handlers[frameCredit] = s.credit
	return s
}

func (s *messages) Send(ctx context.Context, peer int, tag uint64, message []byte) error {
	box, encoded := &s.boxes[peer], encodeFrame(frameMessage, tag, message)
	return s.mesh.awaitFrom(ctx, peer, &box.mu, func() bool {
		if box.outstanding[tag] >= window {
			return false
		}
		queued := s.mesh.send(peer, encoded)
		if !queued {
			return false
		}
		if box.outstanding == nil {
			box.outstanding = map[uint64]int{}
		}
		box.outstanding[tag] += len(message) + messageCost
		return true
	})
}

func (s *messages) Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error) {
	box := &s.boxes[peer]
	var message []byte
	err := s.mesh.awaitFrom(ctx, peer, &box.mu, func() (found bool) {
		message, found = box.take(tag)
		return found
	})
	if err != nil {
		return 0, err
	}
	s.mesh.send(peer, encodeFrame(frameCredit, tag, binary.LittleEndian.AppendUint32(nil, uint32(len(message)+messageCost))))
	copy(buf, message)
	bufpool.Bytes.Put(new(message))
	return len(message), nil
}

func (box *mailbox) take(tag uint64) (message []byte, found bool) {
	waiting := box.inbox[tag]
	if len(waiting) == 0 {
		return nil, false
	}
	message, waiting[0] = waiting[0], nil
	box.inbox[tag] = waiting[1:]
	box.held[tag] -= len(message) + messageCost
	if len(waiting) == 1 {
		delete(box.inbox, tag)
		delete(box.held, tag)
	}
	return message, true
}

// deliver keeps a message for Receive.
func (s *messages) deliver(from int, f frame) error {
	box := &s.boxes[from]
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.inbox == nil {
		box.inbox, box.held = map[uint64][][]byte{}, map[uint64]int{}
	}
	if box.held[f.tag] >= window {
		return errors.New("it sent more messages than its window allows")
	}
	box.held[f.tag] += len(f.body) + messageCost
	box.inbox[f.tag] = append(box.inbox[f.tag], f.body)
	box.mu.Notify()
	return nil
}

func (s *messages) credit(from int, f frame) error {
	if len(f.body) != 4 {
		return f.senseless()
	}
	box, cost := &s.boxes[from], int(binary.LittleEndian.Uint32(f.body))
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.outstanding[f.tag] > cost {
		box.outstanding[f.tag] -= cost
	} else {
		delete(box.outstanding, f.tag)
	}
	box.mu.Notify()
	return nil
}
