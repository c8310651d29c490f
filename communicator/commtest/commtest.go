// Package commtest holds the conformance suite that every backend passes, and
// an in-memory backend for testing programs. In a Go test:
//
//	for _, c := range commtest.Cases() {
//		t.Run(c.Name, func(t *testing.T) {
//			if err := c.Run(t.Context(), connect); err != nil {
//				t.Fatal(err)
//			}
//		})
//	}
package commtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// Connect starts a new job of size ranks, and returns them in order, all held
// by this process. Each Comm must use the timeout and the logger in options.
type Connect func(ctx context.Context, size int, options communicator.Options) ([]Member, error)

// Member is one rank of a job under test.
type Member struct {
	Comm *communicator.Comm
	// Kill ends the rank with no goodbye. Nil sends SIGKILL to its plugin process.
	Kill func() error
	// Freeze halts the rank with its links open. Nil sends SIGSTOP to its plugin process.
	Freeze func() (thaw func(), err error)
}

func (m Member) kill() error {
	if m.Kill != nil {
		return m.Kill()
	}
	return m.signal(syscall.SIGKILL)
}

func (m Member) freeze() (thaw func(), err error) {
	if m.Freeze != nil {
		return m.Freeze()
	}
	// By the time of the thaw, the host may have ended its frozen plugin.
	return func() { _ = m.signal(syscall.SIGCONT) }, m.signal(syscall.SIGSTOP)
}

func (m Member) signal(signal syscall.Signal) error {
	pid := m.Comm.Info().Process
	if pid == 0 {
		return errors.New("this rank has no plugin process to signal; set Member.Kill and Member.Freeze")
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	return errors.Join(process.Signal(signal), process.Release())
}

// Case is one check of the suite, on a job of its own.
type Case struct {
	Name    string
	size    int
	timeout time.Duration
	check   func(ctx context.Context, job *job) error
}

// caseLimit is generous: it is there to catch a hang, not to measure.
const caseLimit = 2 * time.Minute

// Run connects a job, checks it and closes it. It returns what went wrong, and
// returns even if the backend hangs.
func (c Case) Run(ctx context.Context, connect Connect) error {
	ctx, cancel := context.WithTimeout(ctx, caseLimit)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- c.run(ctx, connect) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return errors.Join(context.Cause(ctx), err)
	case <-time.After(30 * time.Second):
		return errors.New("the backend hangs, and ignores its context")
	}
}

func (c Case) run(ctx context.Context, connect Connect) error {
	j := &job{}
	var err error
	j.members, err = connect(ctx, c.size, communicator.Options{Timeout: c.timeout, Logger: j.log.logger()})
	if err != nil {
		err = fmt.Errorf("connecting: %w", err)
	} else {
		err = c.check(ctx, j)
	}
	closeErr := Each(len(j.members), func(rank int) error {
		if j.members[rank].Comm == nil {
			return nil
		}
		return j.members[rank].Comm.Close()
	})
	if err == nil && !j.faulty {
		return closeErr
	}
	return err
}

// Each calls f for every rank at once, and returns all their errors.
func Each(size int, f func(rank int) error) error {
	steps := make([]func() error, size)
	for rank := range steps {
		steps[rank] = func() error {
			if err := f(rank); err != nil {
				return fmt.Errorf("on rank %d: %w", rank, err)
			}
			return nil
		}
	}
	return together(steps...)
}

// Cases returns the whole suite.
func Cases() []Case {
	var cases []Case
	for _, size := range []int{1, 2, 3, 4, 7} {
		cases = append(cases, Case{Name: fmt.Sprintf("results with %d ranks", size), size: size, check: results})
	}
	return append(cases,
		Case{Name: "float sums have one bit pattern", size: 4, check: sameBits},
		Case{Name: "extreme values", size: 3, check: extremes},
		Case{Name: "groups", size: 4, check: groups},
		Case{Name: "messages", size: 3, check: messages},
		Case{Name: "mismatches", size: 4, check: mismatches},
		Case{Name: "a mismatch in the world", size: 3, check: worldMismatch},
		Case{Name: "invalid and cancelled calls fail their group only", size: 3, check: givingUp},
		Case{Name: "abort", size: 3, check: abort},
		Case{Name: "a rank leaves early", size: 3, check: leaveEarly},
		Case{Name: "a killed rank", size: 4, check: killed},
		Case{Name: "a frozen rank", size: 4, timeout: shortTimeout, check: frozenRank},
		Case{Name: "a rank skips a call", size: 4, timeout: shortTimeout, check: skipped},
		Case{Name: "close ends waiting calls", size: 2, check: closeWhileWaiting},
	)
}
