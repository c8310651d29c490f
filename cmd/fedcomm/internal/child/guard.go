package child

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// guardArgument comes first among the arguments of the guard of a process group.
const guardArgument = "--guard-group"

// A Guard is another process of this program, which tidies up if this one is killed.
// It learns of that from the end of its standard input, which is the Writer.
type Guard struct {
	io.Writer
	cmd *exec.Cmd
}

// StartGuard starts this program with the arguments of a guard.
func StartGuard(args ...string) (*Guard, error) {
	program, err := self()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of a signal to this one's group
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot start a process: %w; check this user's limits on processes and memory", err)
	}
	return &Guard{input, cmd}, nil
}

// Dismiss ends the guard before it does anything.
func (g *Guard) Dismiss() {
	_ = g.cmd.Process.Kill() // it may have been killed already
	_ = g.cmd.Wait()
}

func init() {
	if len(os.Args) != 3 || os.Args[1] != guardArgument {
		return
	}
	group, err := strconv.Atoi(os.Args[2])
	if err != nil || group <= 1 { // 0 and 1 would stand for other processes
		os.Exit(2)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = syscall.Kill(-group, syscall.SIGKILL) // it may be empty
	os.Exit(0)
}
