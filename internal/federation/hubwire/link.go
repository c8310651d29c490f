package hubwire

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// PingInterval is the longest that a sound link stays silent.
	PingInterval = 10 * time.Second
	// PingTimeout is how much longer it may be silent before it counts as cut.
	PingTimeout = 20 * time.Second

	// kindPing is a frame that only shows that its sender is there. Receive skips it.
	kindPing Kind = 0
)

var errSilent = fmt.Errorf("nothing came for %v", PingInterval+PingTimeout)

// Link carries frames in order. Posting never waits, so a stuck link holds up
// nobody; its owner bounds the backlog.
type Link struct {
	conn    *conn
	backlog atomic.Int64
	silent  atomic.Bool // why it was cut
	posted  chan struct{}
	stopped chan struct{} // closed when the writer has returned
	head    [headSize]byte

	mu     sync.Mutex
	queue  []Frame
	closed bool
}

func newLink(c *conn) *Link {
	l := &Link{conn: c, posted: make(chan struct{}, 1), stopped: make(chan struct{})}
	go l.write()
	go l.keepAlive()
	return l
}

// Post queues f, and takes over its reference.
func (l *Link) Post(f Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		f.Body.Free()
		return
	}
	l.backlog.Add(int64(f.Size()))
	l.queue = append(l.queue, f)
	l.wake()
}

func (l *Link) wake() {
	select {
	case l.posted <- struct{}{}:
	default:
	}
}

// write ignores failures. They end the connection, which Receive reports after what has arrived.
func (l *Link) write() {
	defer close(l.stopped)
	var batch []Frame
	for closed := false; !closed; {
		<-l.posted
		l.mu.Lock()
		batch, l.queue, closed = l.queue, batch[:0], l.closed
		l.mu.Unlock()
		for i := range batch {
			_ = l.conn.send(&batch[i], i < len(batch)-1)
			l.backlog.Add(-int64(batch[i].Size()))
			batch[i].Body.Free()
		}
		clear(batch)
	}
}

// keepAlive pings the other end, and cuts the link if one read has waited too long.
// It counts ticks, so a process that was suspended does not blame the link.
func (l *Link) keepAlive() {
	const tick = PingInterval / 2
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var last uint64
	for waited := time.Duration(0); waited < PingInterval+PingTimeout; {
		select {
		case <-ticker.C:
		case <-l.stopped:
			return
		}
		if l.Backlog() == 0 {
			l.Post(Frame{Kind: kindPing})
		}
		read, waiting := l.conn.socket.reading()
		waited += tick
		if read != last || !waiting {
			last, waited = read, 0
		}
	}
	l.silent.Store(true)
	l.Close()
}

// Receive waits for the next frame, until the link ends. Only one goroutine calls it.
func (l *Link) Receive() (Frame, error) {
	for {
		f, err := readFrame(l.conn, &l.head)
		switch {
		case err == nil && f.Kind == kindPing:
			f.Body.Free()
			continue
		case err == nil:
			return f, nil
		case l.silent.Load():
			err = errSilent
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			err = fmt.Errorf("the other end closed the connection: %w", err)
		}
		l.Close()
		return Frame{}, err
	}
}

// Backlog is the size of the frames that wait to be sent.
func (l *Link) Backlog() int { return int(l.backlog.Load()) }

// Close cuts the link at once. It does not wait for the other end, and may be called again.
func (l *Link) Close() {
	l.stop()
	_ = l.conn.Close()
}

// Finish sends what is queued and nothing more. The other end should then close
// the link; if it does not, this end does.
func (l *Link) Finish() {
	if l.stop() {
		time.AfterFunc(PingTimeout, l.Close)
	}
}

func (l *Link) stop() (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, l.closed = !l.closed, true
	l.wake()
	return first
}

// RemoteAddress is the other end of the TCP connection.
func (l *Link) RemoteAddress() string { return l.conn.RemoteAddr().String() }
