package channel

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// newMemory returns nil where there is no shared memory.
func newMemory() (*memory, error) {
	fd, err := unix.MemfdCreate("fedcomm", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "fedcomm shared memory")
	// A plugin that shrank the file would crash the host with SIGBUS.
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &memory{file: file}, nil
}

// discard unmaps a region, and frees its pages though the file lives on.
func discard(data []byte) error {
	_ = unix.Madvise(data, unix.MADV_REMOVE) // failing that, they go with the file
	return unix.Munmap(data)
}

// childAttributes keeps the terminal's signals from the plugin. The host's
// death sends SIGCONT and not SIGKILL: that wakes a stopped plugin, and leaves it
// time to tell its peers. It is also harmless when only the starting thread ends.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGCONT}
}
