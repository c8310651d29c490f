// Package link moves a collective's bytes between ranks, through sockets or
// shared memory. The goroutine that runs the collective does it all, with calls
// that do not block: handing over to another would cost more than a small call.
package link

import (
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/encrypted"
)

// Link joins two ranks of one group, in both directions. Only one goroutine uses it.
type Link struct {
	fd      int
	vectors vectors
	// With shared memory, the socket only wakes the peer and shows that it lives.
	shared  *shared
	records *records // nil unless the link is encrypted
}

// Socket takes over a connection, which it closes even if it fails.
func Socket(conn net.Conn) (*Link, error) {
	defer conn.Close()
	l := &Link{}
	if secured, ok := conn.(*encrypted.Conn); ok {
		l.records = &records{link: l, tls: secured}
		conn = secured.Reroute(l.records)
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	// The copy is unknown to Go's poller, which would wake a thread for each packet.
	var failure error
	err = raw.Control(func(fd uintptr) { l.fd, failure = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	err = errors.Join(err, failure)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Encrypted reports whether the link uses TLS.
func (l *Link) Encrypted() bool { return l.records != nil }

// Close ends the link. What was sent still arrives.
func (l *Link) Close() {
	_ = unix.Close(l.fd) // nothing can be done about either failure
	if l.shared != nil {
		_ = unix.Munmap(l.shared.memory)
	}
}

// send writes what the socket has room for, and returns how much that was.
func (l *Link) send(out *algorithms.Cursor) (int, error) {
	if l.records != nil {
		return l.records.send(out)
	}
	n, err := l.vectors.write(l.fd, out.Rest())
	if err != nil {
		return 0, unlessBusy(err)
	}
	out.Skip(n)
	return n, nil
}

// receive reads what has arrived on the socket, and returns how much that was.
func (l *Link) receive(in *algorithms.Cursor) (int, error) {
	if l.records != nil {
		return l.records.receive(in)
	}
	n, err := l.vectors.read(l.fd, in.Rest())
	if err != nil {
		return 0, unlessBusy(err)
	}
	if n == 0 {
		return 0, io.EOF
	}
	in.Skip(n)
	return n, nil
}

func unlessBusy(err error) error {
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}

// mostVectors is the operating systems' limit on the slices in one call.
const mostVectors = 1024
