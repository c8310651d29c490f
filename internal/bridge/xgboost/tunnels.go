package xgboost

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// Two workers have up to three connections. Each has a tag, and is a stream of
// messages each way that ends with an empty one.
const (
	ringUp   = iota // from the lower rank to its successor
	ringDown        // from the last rank to rank 0
	direct          // from the lower rank, if its release wants one
	tagsPerStart
)

// pieceSize is below the length at which a Comm splits a message, so that ending a receive never fails the group.
const pieceSize = communicator.MaxMessage - 64

// leastTraining is more than it takes a worker to start and to build a DMatrix, and less than any sketch and tree.
const leastTraining = 1 << 10

// restTime lets a worker use up what it was sent, and wait for more or compute.
const restTime = 250 * time.Millisecond

// tunnels carries one start of a worker. Each peer that the worker may dial has a
// stand-in on loopback. The workers begin by passing their addresses round the ring;
// we answer that locally, with the stand-ins' addresses.
type tunnels struct {
	*Bridge
	firstTag   int
	next       int
	ports      []int // by rank: the worker's own, and the stand-ins'
	standIns   []net.Listener
	live       context.Context
	end        context.CancelFunc
	done       chan struct{} // the worker has shut down
	finishOnce sync.Once
	outgoing   sync.WaitGroup
	incoming   sync.WaitGroup
	training   atomic.Bool // the worker has all its connections
	sent       atomic.Int64
}

// openTunnels is called with b.turn held.
func (b *Bridge) openTunnels(workerPort int) (*tunnels, error) {
	rank, size := b.comm.Rank(), b.comm.Size()
	t := &tunnels{Bridge: b, firstTag: b.starts * tagsPerStart, next: (rank + 1) % size, ports: make([]int, size), done: make(chan struct{})}
	t.live, t.end = context.WithCancel(b.ctx)
	t.ports[rank] = workerPort
	// The worker takes its first caller for its predecessor, so this comes before any other.
	fromPrevious, err := t.dial(workerPort)
	if err != nil {
		return nil, err
	}
	for peer := range size {
		if peer > rank || peer == t.next {
			standIn, err := net.Listen("tcp", loopback+":0")
			if err != nil {
				return nil, err
			}
			context.AfterFunc(t.live, func() { _ = standIn.Close() })
			t.standIns = append(t.standIns, standIn)
			if peer != rank {
				t.ports[peer] = portOf(standIn)
			}
			t.outgoing.Go(func() { t.answer(standIn, peer) })
		}
		if peer < rank {
			called := make(chan net.Conn, 1)
			t.incoming.Go(func() { t.awaitCall(peer, called) })
			t.outgoing.Go(func() { t.reply(peer, called) })
		}
	}
	previous := (rank + size - 1) % size
	t.outgoing.Go(func() { t.send(fromPrevious, previous, ringTag(previous, rank), 0) })
	t.incoming.Go(func() { t.deliver(fromPrevious, previous, ringTag(previous, rank), t.addresses()) })
	context.AfterFunc(t.live, t.wakeWorker)
	b.tunnels.Store(t)
	return t, nil
}

func ringTag(from, to int) int {
	if from < to {
		return ringUp
	}
	return ringDown
}

// addresses returns what the worker expects from its predecessor first: each
// rank's host and then each rank's port, from its own rank downward.
func (t *tunnels) addresses() []byte {
	size := t.comm.Size()
	records := make([]byte, size*hostRecord, size*(hostRecord+4))
	for i := range size {
		copy(records[i*hostRecord:], loopback)
		records = binary.LittleEndian.AppendUint32(records, uint32(t.ports[(t.comm.Rank()+size-i)%size]))
	}
	return records
}

func dialLocal(port int) (net.Conn, error) {
	return net.DialTimeout("tcp", fmt.Sprintf("%s:%d", loopback, port), localLimit)
}

func (t *tunnels) dial(port int) (net.Conn, error) {
	conn, err := dialLocal(port)
	if err == nil {
		t.own(conn)
	}
	return conn, err
}

// own tells the worker of a failure by a reset, once it has had time to come to rest.
// Only an error from poll is safe in XGBoost's loop. After an end of file it can wake
// its caller before it has noted the failure, and after a failed send it can miss the
// receive that follows. Either way the worker then waits for ever.
func (t *tunnels) own(conn net.Conn) {
	context.AfterFunc(t.live, func() {
		// Each of these fails only once the connection has ended.
		_ = conn.SetReadDeadline(time.Now().Add(restTime))
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.(*net.TCPConn).SetLinger(0)
		_ = conn.Close()
	})
}

// wakeWorker ends the worker's wait for a caller, which has no limit.
func (t *tunnels) wakeWorker() {
	if t.err() != nil && !t.training.Load() {
		if conn, err := dialLocal(t.ports[t.comm.Rank()]); err == nil {
			_ = conn.Close()
		}
	}
}

// answer takes the worker's calls to one peer.
func (t *tunnels) answer(standIn net.Listener, peer int) {
	var tags []int
	if peer == t.next {
		tags = append(tags, ringTag(t.comm.Rank(), peer))
	}
	if peer > t.comm.Rank() {
		tags = append(tags, direct)
	}
	for _, tag := range tags {
		conn, err := standIn.Accept()
		if err != nil {
			if t.live.Err() == nil {
				t.abort(fmt.Errorf("cannot accept XGBoost's connection: %w", err))
			}
			return
		}
		t.own(conn)
		t.incoming.Go(func() { t.deliver(conn, peer, tag, nil) })
		t.outgoing.Go(func() {
			greeting := 4 // the caller's rank
			if tag != direct {
				// A worker that stops short of this has ended, which send finds too.
				_, _ = io.CopyN(io.Discard, conn, int64(t.comm.Size()*(hostRecord+4)))
				greeting = 0
			}
			t.send(conn, peer, tag, greeting)
		})
	}
}

// awaitCall passes a lower rank's call, if one ever comes, to the worker.
func (t *tunnels) awaitCall(peer int, called chan<- net.Conn) {
	first := t.receive(make([]byte, pieceSize), peer, direct)
	if len(first) == 0 {
		return
	}
	conn, err := t.dial(t.ports[t.comm.Rank()])
	if err != nil {
		t.abort(blame(t.comm, communicator.ErrMismatch, peer, "this rank's XGBoost does not take the connection of %s (%v); check that both have the same release", err))
		return
	}
	called <- conn
	t.deliver(conn, peer, direct, first)
}

// reply carries the worker's side of that call. A worker that expects one cannot shut down before it has come.
func (t *tunnels) reply(peer int, called chan net.Conn) {
	select {
	case conn := <-called:
		t.send(conn, peer, direct, 0)
	case <-t.done:
		if len(called) > 0 {
			t.send(<-called, peer, direct, 0)
		}
	case <-t.live.Done():
	}
}

// send carries what the worker writes on conn to a peer.
func (t *tunnels) send(conn net.Conn, peer, tag, greeting int) {
	for buf := make([]byte, pieceSize); ; {
		n, _ := conn.Read(buf)
		if n == 0 {
			break
		}
		greeting -= n
		if greeting < 0 {
			t.training.Store(true)
		}
		if t.sent.Add(int64(n)) > leastTraining {
			t.used.Store(true)
		}
		if err := communicator.Send(t.live, t.comm, buf[:n], peer, t.firstTag+tag); err != nil {
			t.fail(err)
			return
		}
	}
	// A dying worker closes its connections too. The peers should hear of that as an abort, not as the stream's end.
	select {
	case <-t.done:
		_ = communicator.Send[byte](t.live, t.comm, nil, peer, t.firstTag+tag) // the peer may well have left
	case <-t.live.Done():
	}
}

// deliver writes first, and then what a peer sends, to the worker.
func (t *tunnels) deliver(conn net.Conn, peer, tag int, first []byte) {
	// A write fails only if the worker has ended, and whoever runs the worker reports that.
	_, _ = conn.Write(first)
	for buf := make([]byte, pieceSize); ; {
		piece := t.receive(buf, peer, tag)
		if len(piece) == 0 {
			if t.live.Err() == nil {
				_ = conn.(*net.TCPConn).CloseWrite()
			}
			return
		}
		_, _ = conn.Write(piece)
	}
}

// receive returns a stream's next piece, which is empty at its end.
func (t *tunnels) receive(buf []byte, peer, tag int) []byte {
	n, err := communicator.Receive(t.live, t.comm, buf, peer, t.firstTag+tag)
	if err != nil && !errors.Is(err, communicator.ErrPeerLeft) {
		t.fail(err)
	} else if n == 0 && !t.isDone() {
		t.finished.CompareAndSwap(nil, blame(t.comm, communicator.ErrPeerLeft, peer,
			"the XGBoost of %s finished while that of %s still made calls; see its output, and give every rank the same parameters, rounds and evaluation sets", t.comm.Describe(t.comm.Rank())))
	}
	return buf[:n]
}

func (t *tunnels) fail(err error) {
	if t.live.Err() == nil {
		t.cancel(err)
	}
}

func (t *tunnels) isDone() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// finish sends the rest of what the worker has written, and ends the tunnels. t may be nil.
func (t *tunnels) finish() {
	if t == nil {
		return
	}
	t.finishOnce.Do(func() {
		close(t.done)
		// An empty call ends a stand-in's wait, but only after any call of the worker's that is still queued.
		for _, standIn := range t.standIns {
			if t.live.Err() == nil {
				if conn, err := dialLocal(portOf(standIn)); err == nil {
					_ = conn.Close()
				}
			}
		}
		limit := t.comm.Options().Timeout
		defer time.AfterFunc(limit, func() {
			t.abort(fmt.Errorf("XGBoost's connections were still open %v after it had finished; end its child processes too", limit))
		}).Stop()
		t.outgoing.Wait()
		t.end()
		t.incoming.Wait()
	})
}
