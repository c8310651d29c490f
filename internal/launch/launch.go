// Package launch runs the ranks of one job on this machine.
package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/linewriter"
)

// After a failure, ranks get grace to hear of it and say so. They are then
// asked to stop, and get as long again before they are killed.
const grace = 3 * time.Second

// Job is a command to run on several ranks.
type Job struct {
	Ranks   int
	Command []string
	Own     bool // Command starts with a subcommand of this program
	// AfterRank0 are further arguments for every rank but the first.
	AfterRank0     []string
	Settings       settings.Values
	Stdout, Stderr *os.File

	printing sync.Mutex
}

// Run returns once every rank has ended: nil, or a *Failure that names the first cause.
func (j *Job) Run(ctx context.Context) error {
	command := j.Command
	if j.Own {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		command = append([]string{self}, command...)
	}
	// A closed terminal must not leave the keys behind. Under nohup it ends nothing.
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	environments, tearDown, err := j.environments()
	if err != nil {
		return err
	}
	defer tearDown()

	running, stop := context.WithCancel(ctx)
	defer stop()
	endings := make(chan ending)
	for rank, environment := range environments {
		go func() { endings <- j.runRank(running, rank, command, environment) }()
	}
	var failed []ending
	for range j.Ranks {
		if e := <-endings; e.err != nil && running.Err() == nil {
			failed = append(failed, e)
			if len(failed) == 1 {
				defer time.AfterFunc(grace, stop).Stop()
			}
		}
	}
	if len(failed) > 0 {
		return firstCause(failed)
	}
	if ctx.Err() != nil {
		return fmt.Errorf("stopped all ranks: %w", context.Cause(ctx))
	}
	return nil
}

func (j *Job) runRank(ctx context.Context, rank int, command, environment []string) (e ending) {
	command = slices.Clone(command)
	if rank > 0 {
		command = append(command, j.AfterRank0...)
	}
	for i := range command {
		command[i] = strings.ReplaceAll(command[i], "{rank}", strconv.Itoa(rank))
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.SysProcAttr, cmd.WaitDelay = environment, rankAttributes(), grace
	// The whole group is signalled, since a rank may be a script with children.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }

	terminal := term.IsTerminal(int(j.Stderr.Fd()))
	stdout, stderr := j.prefixed(rank, terminal), j.prefixed(rank, terminal)
	defer stderr.Flush()
	defer stdout.Flush()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if rank == 0 {
		cmd.Stdout = j.Stdout
		if terminal {
			cmd.Stderr = j.Stderr // so that it can draw its progress bar
		}
	}

	e = ending{rank: rank, report: report{Rank: rank}}
	if j.Own {
		collect, err := attachReport(cmd)
		if err != nil {
			e.err = explainStart(err)
			return e
		}
		defer func() { collect(&e.report) }()
	}
	// The signal for this process's death also comes when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		e.err = explainStart(err)
		return e
	}
	if err := cmd.Wait(); cmd.ProcessState == nil || !cmd.ProcessState.Success() {
		e.err = err
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // whatever it left running
	}
	return e
}

func explainStart(err error) error {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return fmt.Errorf("%w; raise the limit on open files with `ulimit -n`, or start fewer ranks", err)
	}
	return fmt.Errorf("%w; check the command's name", err)
}

func (j *Job) prefixed(rank int, terminal bool) *linewriter.Writer {
	prefix := fmt.Sprintf("[rank %d] ", rank)
	if terminal {
		prefix = "\r\x1b[K" + prefix // clears rank 0's progress bar
	}
	return linewriter.NewWriter(func(line string) {
		j.printing.Lock()
		defer j.printing.Unlock()
		fmt.Fprintln(j.Stderr, prefix+line)
	})
}
