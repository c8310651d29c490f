package tcp

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/monitor"
	"github.com/fedcomm/fedcomm/internal/pool"
)

// A control link carries frames: a kind in 1 byte, a tag in 8 and a length in 4,
// little-endian, and then that many bytes.
const (
	frameNote    = iota + 1 // a note, in JSON
	frameMessage            // one Send
	frameCredit             // the cost of a message that was received, in 4 bytes

	frameHead    = 13
	longestFrame = 4 << 20 // the cards of the largest world fit
)

// note is anything that ranks tell each other, apart from messages.
type note struct {
	Missing  []int               `json:",omitempty"` // who rank 0 waits for to join
	Cards    []card              `json:",omitempty"` // all have joined
	Failure  *communicator.Error `json:",omitempty"` // the job has failed
	Departed []int               `json:",omitempty"` // these ranks have said goodbye
	Goodbye  bool                `json:",omitempty"` // the last note on a connection
	Group    uint64              `json:",omitempty"`
	News     *monitor.Message    `json:",omitempty"` // of Group; if empty, asks for its news
	Request  *request            `json:",omitempty"` // to the store
	Reply    *request            `json:",omitempty"`
}

// peer is this rank's relation to another.
type peer struct {
	rank     int
	card     card
	joined   bool // it has reached rank 0
	verified bool // rank 0 has reached it

	// Two ranks that dial at once get two connections. Each writes to its first.
	conns   []net.Conn
	queue   net.Buffers
	sending bool // a goroutine is dialling or writing
	left    bool
	changed chan struct{}

	inbox       map[uint64][][]byte
	held        map[uint64]int // the cost of the messages in inbox
	outstanding map[uint64]int // the cost of the messages that it has not received
}

// gone reports that the peer has left, and that all it sent has been read.
func (p *peer) gone() bool { return p.left && len(p.conns) == 0 && !p.sending }

func (p *peer) signal() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// await waits until ready or until ctx ends, and reports which. The caller holds
// mu, and whoever makes it ready signals p.
func (b *backend) await(ctx context.Context, p *peer, ready func() bool) bool {
	for !ready() {
		if ctx.Err() != nil {
			return false
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return true
}

func frame(kind byte, tag uint64, body []byte) []byte {
	buf := append((*pool.Bytes.Get(frameHead + len(body)))[:0], kind)
	buf = binary.LittleEndian.AppendUint64(buf, tag)
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(body)))
	return append(buf, body...)
}

func (n note) frame() []byte {
	body, _ := json.Marshal(n) // every field has an encoding
	return frame(frameNote, 0, body)
}

// tell queues a note. The caller holds mu, as for all that queue.
func (b *backend) tell(p *peer, n note) {
	if !b.closing || n.Goodbye {
		b.post(p, n.frame())
	}
}

// tellAll queues a note on every control link that is open or opening.
func (b *backend) tellAll(n note) {
	encoded := n.frame()
	for _, p := range b.peers {
		if !b.closing && (len(p.conns) > 0 || p.sending) {
			b.post(p, encoded)
		}
	}
}

// post queues frames, and opens the control link if need be. It does not wait.
func (b *backend) post(p *peer, frames ...[]byte) {
	if p.left || b.life.Err() != nil {
		return
	}
	p.queue = append(p.queue, frames...)
	if !p.sending && (len(p.queue) > 0 || len(p.conns) == 0) {
		p.sending = true
		b.spawn(func() { b.write(p) })
	}
}

func (b *backend) write(p *peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(p.conns) == 0 {
		b.reach(p)
	}
	for len(p.queue) > 0 && len(p.conns) > 0 && !p.left {
		conn, frames, last := p.conns[0], p.queue, b.closing
		spare := slices.Clone(p.conns[1:])
		p.queue = nil
		b.mu.Unlock()
		_, _ = new(slices.Clone(frames)).WriteTo(conn) // the reader finds out what a failure means
		for _, written := range frames {
			if written[0] != frameNote { // a note may be in several queues
				pool.Bytes.Put(&written)
			}
		}
		for _, conn := range spare {
			if last {
				_, _ = conn.Write(note{Goodbye: true}.frame())
			}
		}
		b.mu.Lock()
	}
	p.queue, p.sending = nil, false
	p.signal()
}

// reach dials a control link. The caller holds mu.
func (b *backend) reach(p *peer) {
	address := p.card.Address
	b.mu.Unlock()
	conn, err := b.dial(b.life, "tcp", address.String(), hello{Purpose: toControl, To: p.rank})
	b.mu.Lock()
	if err == nil {
		b.attach(p, conn)
	} else if len(p.queue) > 0 {
		b.suspect(b.ctx, p, func() bool { return p.left || len(p.conns) > 0 }, unreachable(b.rank, p.rank, address, err))
	}
}

// attach starts to read a control link, and brings its peer up to date. The caller holds mu.
func (b *backend) attach(p *peer, conn net.Conn) {
	stop := context.AfterFunc(b.life, func() { _ = conn.Close() })
	p.conns = append(p.conns, conn)
	p.signal()
	b.spawn(func() {
		err := b.read(p, conn)
		stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		// Under the lock, so a peer that sees this and calls again is known to have left.
		_ = conn.Close()
		p.conns = slices.DeleteFunc(p.conns, func(c net.Conn) bool { return c == conn })
		b.hungUp(p, err)
	})
	if b.failure != nil || len(b.departed) > 0 {
		b.tell(p, note{Failure: b.failure, Departed: b.departed})
	}
}

// read takes frames until the peer's goodbye.
func (b *backend) read(p *peer, conn io.Reader) error {
	reader := bufio.NewReader(conn)
	for {
		var head [frameHead]byte
		if _, err := io.ReadFull(reader, head[:]); err != nil {
			return err
		}
		kind, tag, length := head[0], binary.LittleEndian.Uint64(head[1:]), binary.LittleEndian.Uint32(head[9:])
		if length > longestFrame || kind != frameNote && length > communicator.MaxMessage {
			return fmt.Errorf("it sent a frame of %d bytes", length)
		}
		body := *pool.Bytes.Get(int(length))
		if _, err := io.ReadFull(reader, body); err != nil {
			return err
		}
		var n note
		switch {
		case kind == frameMessage:
			if !b.deliver(p, tag, body) {
				return errors.New("it sent more messages than its window allows")
			}
		case kind == frameCredit && length == 4:
			b.credit(p, tag, int(binary.LittleEndian.Uint32(body)))
		case kind != frameNote || json.Unmarshal(body, &n) != nil:
			return fmt.Errorf("it sent a frame of kind %d that makes no sense", kind)
		case n.Goodbye:
			return nil
		default:
			b.handle(p, n)
		}
	}
}

func (b *backend) handle(p *peer, n note) {
	b.mu.Lock()
	if n.News != nil {
		news := b.group(n.Group).monitor
		b.mu.Unlock()
		news.Handle(p.rank, *n.News)
		news.Inform(p.rank)
		return
	}
	defer b.mu.Unlock()
	if n.Failure != nil {
		b.failLocked(communicator.AsError(n.Failure))
	}
	for _, rank := range n.Departed {
		if rank >= 0 && rank < b.size && rank != b.rank {
			b.depart(b.peers[rank])
		}
	}
	switch {
	case n.Request != nil && b.rank == 0:
		b.spawn(func() { b.serveRequest(p, *n.Request) })
	case p.rank != 0: // the rest is for rank 0 to say
	case n.Missing != nil:
		b.meeting.missing = n.Missing
	case n.Cards != nil:
		b.begin(n.Cards)
	case n.Reply != nil:
		if _, awaited := b.requests[n.Reply.ID]; awaited {
			b.requests[n.Reply.ID] = n.Reply
			p.signal()
		}
	}
}
