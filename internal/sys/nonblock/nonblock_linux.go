package nonblock

import (
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Wrap returns a stream that reads and writes c, obeying its deadlines and its
// closing. c must be in non-blocking mode, as the sockets and pipes of packages
// net and os are. Wrap returns c itself if it has no descriptor.
func Wrap(c io.ReadWriter) io.ReadWriter {
	owner, ok := c.(syscall.Conn)
	if !ok {
		return c
	}
	raw, err := owner.SyscallConn()
	if err != nil {
		return c
	}
	s := &stream{reads: direction{trap: syscall.SYS_READ, name: "read", wait: raw.Read}, writes: direction{trap: syscall.SYS_WRITE, name: "write", wait: raw.Write}}
	s.reads.try, s.writes.try = s.reads.call, s.writes.call
	return s
}

type stream struct{ reads, writes direction }

// direction keeps a call's state, so that it need not allocate a closure.
type direction struct {
	trap uintptr
	name string
	wait func(try func(fd uintptr) bool) error
	try  func(fd uintptr) bool

	mu    sync.Mutex
	data  []byte
	moved uintptr
	errno syscall.Errno
}

func (d *direction) call(fd uintptr) (done bool) {
	for d.errno = syscall.EINTR; d.errno == syscall.EINTR; {
		d.moved, _, d.errno = syscall.RawSyscall(d.trap, fd, uintptr(unsafe.Pointer(&d.data[0])), uintptr(len(d.data)))
	}
	return d.errno != syscall.EAGAIN
}

func (d *direction) move(p []byte) (int, error) {
	d.data = p
	err := d.wait(d.try)
	switch d.data = nil; {
	case err != nil:
		return 0, err
	case d.errno != 0:
		return 0, os.NewSyscallError(d.name, d.errno)
	case d.moved == 0:
		return 0, io.EOF
	}
	return int(d.moved), nil
}

func (s *stream) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.reads.mu.Lock()
	defer s.reads.mu.Unlock()
	return s.reads.move(p)
}

func (s *stream) Write(p []byte) (written int, err error) {
	s.writes.mu.Lock()
	defer s.writes.mu.Unlock()
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = s.writes.move(p[written:])
	}
	return written, err
}
