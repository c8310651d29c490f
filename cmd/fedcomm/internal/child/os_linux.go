package child

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// LimitsMemory says whether this system enforces [Process.Memory].
const LimitsMemory = true

func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// limitMemory sets the limit that the trainer reads, so that it refuses a job that cannot fit.
func limitMemory(pid int, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &own); err != nil {
		return err
	}
	limit := min(uint64(bytes), own.Max)
	err := unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}, nil)
	if errors.Is(err, unix.ESRCH) { // it has ended already
		return nil
	}
	return err
}
