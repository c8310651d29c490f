package hubwire

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
)

const (
	// PingInterval is how long a party lets its link stay silent: gRPC's minimum.
	PingInterval = 10 * time.Second
	// PingTimeout is how long a ping may go unanswered before the link counts as cut.
	PingTimeout = 20 * time.Second

	// flowWindow keeps HTTP/2's flow control out of the way: credits bound what is in flight.
	flowWindow = 2 * MaxWindow
	writeSize  = 272 << 10
	service    = "fedcomm.Hub"
)

var linkStream = grpc.StreamDesc{StreamName: "Link", ServerStreams: true, ClientStreams: true}

func init() { encoding.RegisterCodecV2(codec{}) }

type stream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// Link carries frames in order. Posting never waits, so a stuck link holds up
// nobody; its owner bounds the backlog.
type Link struct {
	stream  stream
	conn    *conn
	cut     func()
	cutting atomic.Bool
	backlog atomic.Int64
	posted  chan struct{}
	stopped chan struct{} // closed when the writer has returned
	in      Frame

	mu     sync.Mutex
	queue  []Frame
	closed bool
}

func newLink(s stream, c *conn, cut func()) *Link {
	l := &Link{stream: s, conn: c, cut: cut, posted: make(chan struct{}, 1), stopped: make(chan struct{})}
	go l.write()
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

func (l *Link) write() {
	defer close(l.stopped)
	var batch []Frame
	for closed := false; !closed; {
		<-l.posted
		l.mu.Lock()
		batch, l.queue, closed = l.queue, batch[:0], l.closed
		l.mu.Unlock()
		for i := range batch {
			_ = l.stream.SendMsg(&batch[i]) // a failure ends the stream, which Receive reports
			l.backlog.Add(-int64(batch[i].Size()))
		}
		clear(batch)
	}
}

// Receive waits for the next frame, until the link ends. Only one goroutine calls it.
func (l *Link) Receive() (Frame, error) {
	err := l.stream.RecvMsg(&l.in)
	return l.in, err
}

// Backlog is the size of the frames that wait to be sent.
func (l *Link) Backlog() int { return int(l.backlog.Load()) }

// Close cuts the link at once. It does not wait, and may be called again.
func (l *Link) Close() {
	l.stop()
	if !l.cutting.Swap(true) {
		go l.cut()
	}
}

// Finish sends what is queued and nothing more. The other end should then close
// the link; if it does not, this end does.
func (l *Link) Finish() {
	if l.stop() {
		time.AfterFunc(PingTimeout, l.cut)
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
