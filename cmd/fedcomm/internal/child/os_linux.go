package child

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// LimitsMemory says whether this system enforces [Process.Memory].
const LimitsMemory = true

// limitArgument comes first among the arguments of a process that sets a limit, and then becomes a command.
const limitArgument = "--with-memory-limit"

// selfPath is this program even after an upgrade has replaced its file.
const selfPath = "/proc/self/exe"

func self() (string, error) { return selfPath, nil }

func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// withMemory returns a command that runs another under a limit. Go cannot set one between fork and exec,
// so it starts this program again. The trainer reads the same limit, and refuses a job that cannot fit.
func withMemory(command []string, bytes int64) []string {
	if bytes == 0 {
		return command
	}
	return append([]string{selfPath, limitArgument, strconv.FormatInt(bytes, 10)}, command...)
}

// Only an init function is sure to run on the main thread, to which the signal for the parent's death belongs.
func init() {
	if len(os.Args) > 3 && os.Args[1] == limitArgument {
		fmt.Fprintf(os.Stderr, "fedcomm: cannot start %s: %v\n", os.Args[3], become(os.Args[3:], os.Args[2]))
		os.Exit(1)
	}
}

// become returns only if it fails.
func become(command []string, bytes string) error {
	most, err := strconv.ParseUint(bytes, 10, 64)
	if err != nil {
		return err
	}
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_DATA, &limit); err != nil {
		return err
	}
	most = min(most, limit.Cur)
	if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: most, Max: most}); err != nil {
		return err
	}
	return syscall.Exec(path, command, os.Environ())
}
