// Package child runs one party's part of a submitted job as a process of its own, and says how it ended.
package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/settings"
)

const (
	// grace is how long a process has to end after it was asked to.
	grace = 5 * time.Second
	// supervised is set for a process whose parent wants to know whether running it again could help.
	supervised = "FEDCOMM_SUPERVISED"
	// tryAgain is the exit status that says so: EX_TEMPFAIL.
	tryAgain = 75
)

// ErrInterrupted marks a process that was killed, or that lost another party or the hub.
var ErrInterrupted = errors.New("interrupted")

// Process is a command, which no shell sees.
type Process struct {
	Command        []string
	Dir            string
	Settings       map[string]string // the communicator's; they replace all in this process's environment
	Variables      []string          // more for the environment
	Memory         int64             // the most bytes for the process and for each that it starts, or 0 for no limit
	Stdout, Stderr io.Writer
}

// Run returns when the process has ended, and leaves none of its group behind.
// When ctx ends, it is asked to stop. The group is killed if this process dies.
func (p Process) Run(ctx context.Context) error {
	command := withMemory(p.Command, p.Memory)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, p.Stdout, p.Stderr
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), settings.IsArgument), supervised+"=1")
	cmd.Env = append(cmd.Env, p.Variables...)
	for name, value := range p.Settings {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.SysProcAttr, cmd.WaitDelay = attributes(), grace
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }

	// The signal for this process's death also comes when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	killGroup := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // usually nothing is left
	guard, err := StartGuard(guardArgument, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		killGroup()
		return errors.Join(err, cmd.Wait())
	}
	defer guard.Dismiss()
	defer killGroup()
	err = cmd.Wait()
	switch state := cmd.ProcessState; {
	case state == nil:
		return err
	case state.Success():
		return nil
	case !state.Exited() || state.ExitCode() == tryAgain:
		return fmt.Errorf("%w (%w)", ErrInterrupted, err)
	}
	return err
}

// ExitStatus is the status with which this process, if it is fedcomm, ends after err.
func ExitStatus(ctx context.Context, err error) int {
	lost := errors.Is(err, communicator.ErrPeerLost) || errors.Is(err, communicator.ErrPluginDied)
	if os.Getenv(supervised) != "" && (lost || ctx.Err() != nil) {
		return tryAgain
	}
	return 1
}
