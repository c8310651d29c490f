package channel

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
)

func wantReaped(t *testing.T, pid int) {
	t.Helper()
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("process %d is still there", pid)
	}
}

func TestStrayOutputNeitherBreaksNorBlocksAPlugin(t *testing.T) {
	var log logBuffer
	c := testCommand("chatty", false)
	c.Logger = hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Debug})
	if err := mustOpen(t, c).Close(); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"[DEBUG] mirror: some library says hello", `{"@message":1}`, "[WARN]  mirror: structured: rows=1000000"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q", want)
		}
	}
}

func TestAFailedStartNamesItsCause(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(text, []byte("not a program"), 0o600); err != nil {
		t.Fatal(err)
	}
	for mode, want := range map[string]struct {
		code  error
		words []string
	}{
		"silent":   {communicator.ErrTimeout, []string{os.Args[0], "COMMUNICATOR_PLUGIN_START_TIMEOUT"}},
		"future":   {communicator.ErrUnsupported, []string{os.Args[0], "version 99", "version 1;", "rebuild"}},
		"crashing": {communicator.ErrPluginDied, []string{os.Args[0], "exit status 2", "panic: no such device"}},
		"refusing": {communicator.ErrPeerLost, []string{"rank 5 is gone"}},
		"greedy":   {communicator.ErrInvalid, []string{"1048576 chunks", "its author"}},
		"text":     {os.ErrPermission, []string{text, "executable"}},
	} {
		t.Run(mode, func(t *testing.T) {
			c := testCommand(mode, false)
			switch mode {
			case "silent":
				c.StartLimit = 500 * time.Millisecond
			case "text":
				c.Path = text
			}
			_, err := open(t.Context(), c, nil, 0)
			wantError(t, err, want.code, want.words...)
		})
	}
	if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); !errors.Is(err, syscall.ECHILD) {
		t.Errorf("a child process is left: %v", err)
	}
}

func TestTheStartLimitDoesNotBoundJoining(t *testing.T) {
	t.Parallel()
	c := testCommand("late", false)
	c.StartLimit = time.Second
	p, err := Start(t.Context(), c)
	for errors.Is(err, communicator.ErrTimeout) && c.StartLimit < time.Minute { // the machine is busy
		c.StartLimit *= 2
		p, err = Start(t.Context(), c)
	}
	if err != nil {
		t.Fatal(err)
	}
	b, err := p.Join(t.Context(), Config{Logger: c.Logger, Timeout: c.StartLimit})
	if err != nil {
		t.Fatal(err)
	}
	_ = b.Close()
}

func TestAContextEndsJoining(t *testing.T) {
	p, err := Start(t.Context(), testCommand("late", false))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = p.Join(ctx, Config{Logger: p.log, Timeout: time.Minute})
	wantError(t, err, context.DeadlineExceeded)
}

func TestALongTemporaryFolderWorks(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 120))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TMPDIR", dir)
	mustOpen(t, testCommand("plain", false))
}

func TestACrashIsAnError(t *testing.T) {
	onBothChannels(t, func(t *testing.T, command func(string) Command) {
		comm := mustOpen(t, command("plain"))
		err := communicator.Allreduce(t.Context(), comm, make([]int8, 1<<20), crashes)
		wantError(t, err, communicator.ErrPluginDied, "rank 0", "the backend has a bug")
		wantError(t, comm.Close(), communicator.ErrPluginDied)
		wantReaped(t, comm.Info().Process)
	})
}

func TestAFrozenPluginIsKilled(t *testing.T) {
	defer func(usual time.Duration) { pingEvery = usual }(pingEvery)
	pingEvery = 100 * time.Millisecond
	for _, streamOnly := range []bool{false, true} {
		comm := mustOpen(t, testCommand("plain", streamOnly))
		if err := syscall.Kill(comm.Info().Process, syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		// A receive has no limit of its own.
		_, err := communicator.Receive(t.Context(), comm, []byte{0}, 1, 0)
		wantError(t, err, communicator.ErrPluginDied, "frozen")
		wantReaped(t, comm.Info().Process)
	}
}

func TestAPluginThatIgnoresCancellationIsKilled(t *testing.T) {
	onBothChannels(t, func(t *testing.T, command func(string) Command) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		// The plugin prints its one line from inside the call.
		c := command("plain")
		c.Logger = hclog.New(&hclog.LoggerOptions{Output: ringing(cancel), Level: hclog.Info})
		comm := mustOpen(t, c)
		wantError(t, communicator.Allreduce(ctx, comm, []int8{1}, ignoresContext), context.Canceled)
		wantReaped(t, comm.Info().Process)
	})
}

func TestCloseEndsAPluginThatWillNotLeave(t *testing.T) {
	t.Parallel()
	comm := mustOpen(t, testCommand("clinging", false))
	wantError(t, comm.Close(), communicator.ErrPluginDied, "did not answer within 4s")
	wantReaped(t, comm.Info().Process)
}
