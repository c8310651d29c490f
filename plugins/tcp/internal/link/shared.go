package link

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

const (
	// ringSize bytes can be on their way in each direction.
	ringSize = 256 << 10
	// burst is how much is copied before the peer is told, so that both work at once.
	burst = 32 << 10
	// Each step starts on a new cache line, so no element wraps around the ring's end.
	line = 64

	countersSize = 4096
	sharedSize   = countersSize + 2*ringSize
)

// counters is what one end writes, with room so that no two share a cache line.
type counters struct {
	sent     atomic.Int64
	_        [120]byte
	received atomic.Int64
	_        [120]byte
	asleep   atomic.Bool // the peer clears it, and sends a byte on the socket
	_        [124]byte
}

// shared is one end's view of two rings.
type shared struct {
	memory         []byte
	mine, theirs   *counters
	out, in        []byte
	sent, received int64
	hungUp         error
}

// Offer sends memory from [NewMemory] to the peer, and takes over the connection.
func Offer(conn *net.UnixConn, memory *os.File) (*Link, error) {
	fd := int(memory.Fd())
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil); err != nil {
		return nil, err
	}
	return share(conn, fd, 0)
}

// Take receives the memory of an [Offer], and takes over the connection.
func Take(conn *net.UnixConn) (*Link, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix([]byte{0}, control)
	if err != nil {
		return nil, err
	}
	var fds []int
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if len(messages) == 1 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 1 {
		return nil, errors.Join(errors.New("no shared memory came"), err)
	}
	defer unix.Close(fds[0])
	return share(conn, fds[0], 1)
}

func share(conn net.Conn, fd, end int) (*Link, error) {
	memory, err := unix.Mmap(fd, 0, sharedSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	l, err := Socket(conn)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	both := (*[2]counters)(unsafe.Pointer(&memory[0]))
	ring := func(end int) []byte { return memory[countersSize+end*ringSize:][:ringSize] }
	l.shared = &shared{memory: memory, mine: &both[end], theirs: &both[1-end], out: ring(end), in: ring(1 - end)}
	return l, nil
}

func wholeLines(n int64) int64 { return (n + line - 1) &^ (line - 1) }

// put copies up to a burst into the ring, and returns how much that was.
func (l *Link) put(out *algorithms.Cursor) (int, error) {
	s := l.shared
	at, room := s.sent%ringSize, s.theirs.received.Load()&^(line-1)+ringSize-s.sent
	n := min(int64(out.Len()), room, ringSize-at, burst)
	if n <= 0 {
		return 0, s.hungUp
	}
	out.Read(s.out[at:][:n])
	s.sent = wholeLines(s.sent + n)
	s.mine.sent.Store(s.sent)
	l.wake()
	return int(n), nil
}

// get takes up to limit bytes from the ring, and returns how much that was.
func (l *Link) get(in *algorithms.Cursor, limit int, combine reduce.Func) (int, error) {
	s := l.shared
	at := s.received % ringSize
	n := min(int64(min(in.Len(), limit)), s.theirs.sent.Load()-s.received, ringSize-at)
	if n <= 0 {
		return 0, s.hungUp
	}
	in.Write(s.in[at:][:n], combine)
	s.received += n
	if in.Len() == 0 {
		s.received = wholeLines(s.received)
	}
	s.mine.received.Store(s.received)
	l.wake()
	return int(n), nil
}

func (l *Link) wake() {
	if asleep := &l.shared.theirs.asleep; asleep.Load() && asleep.Swap(false) {
		_, _ = l.vectors.write(l.fd, bell) // a peer that is gone shows on the next wait
	}
}

var bell = [][]byte{{0}}

// woken clears the bytes that woke this end, and notes if the peer is gone.
// That is an error only once the rings can give no more.
func (l *Link) woken() {
	var bells [64]byte
	n, err := unix.Read(l.fd, bells[:])
	if n == 0 && err == nil {
		err = io.EOF
	}
	err = unlessBusy(err)
	if err != nil {
		l.shared.hungUp = err
	}
}
