package link

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CanShare reports whether this system has links through shared memory.
const CanShare = true

// vectors makes socket calls that cannot block, so they skip Go's scheduler.
type vectors struct {
	list   []unix.Iovec
	header unix.Msghdr
}

func (v *vectors) write(fd int, parts [][]byte) (int, error) {
	return v.call(unix.SYS_SENDMSG, fd, parts, unix.MSG_NOSIGNAL)
}

func (v *vectors) read(fd int, parts [][]byte) (int, error) {
	return v.call(unix.SYS_RECVMSG, fd, parts, 0)
}

func (v *vectors) call(trap uintptr, fd int, parts [][]byte, flags uintptr) (int, error) {
	v.list = v.list[:0]
	for _, part := range parts[:min(len(parts), mostVectors)] {
		vector := unix.Iovec{Base: &part[0]}
		vector.SetLen(len(part))
		v.list = append(v.list, vector)
	}
	v.header.Iov = &v.list[0]
	v.header.SetIovlen(len(v.list))
	n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&v.header)), flags)
	clear(v.list)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// NewMemory returns the memory for one link. It has no name, so it cannot be
// left behind, and it does not count against the size of /dev/shm.
func NewMemory() (*os.File, error) {
	fd, err := unix.MemfdCreate("fedcomm-tcp", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "shared memory")
	if err := file.Truncate(sharedSize); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
