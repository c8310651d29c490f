package tests

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// underLimit has cmd run with at most that many open files.
func underLimit(cmd *exec.Cmd, files string) *exec.Cmd {
	cmd.Args = append([]string{"sh", "-c", "ulimit -n " + files + ` && exec "$@"`, "sh"}, cmd.Args...)
	cmd.Path = "/bin/sh"
	return cmd
}

// awaitLine reads a log until a line has some words.
func awaitLine(t *testing.T, log *bufio.Scanner, words string) {
	t.Helper()
	said := ""
	for !strings.Contains(said, words) {
		if !log.Scan() {
			t.Fatalf("want %q in:\n%s", words, said)
		}
		said += log.Text() + "\n"
	}
}

func start(t *testing.T, cmd *exec.Cmd) (log *bufio.Scanner) {
	stderr, err := cmd.StderrPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start", cmd, err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return bufio.NewScanner(stderr)
}

func TestAMachineThatCannotStartAPluginIsToldWhy(t *testing.T) {
	const alone = "COMMUNICATOR=tcp COMMUNICATOR_RANK=0 COMMUNICATOR_WORLD_SIZE=1 "
	for want, cmd := range map[string]*exec.Cmd{
		"set TMPDIR":             command(t, alone+"TMPDIR=/proc/self", "bench"), // not even root can write there
		"ulimit -n`\n":           underLimit(command(t, alone, "bench"), "16"),
		"start fewer ranks":      underLimit(command(t, "COMMUNICATOR=tcp", "run", "-n", "8", "sleep", "1"), "16"),
		"JOB is not UTF-8":       command(t, alone+"COMMUNICATOR_JOB=caf\xe9", "bench"),
		"without control charac": command(t, alone+"COMMUNICATOR_JOB=a\x1b[2Jb", "bench"),
	} {
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "\x1b") {
			t.Errorf("want %q, got %v and:\n%s", want, err, out)
		}
	}
}

func TestAHubThatRunsOutOfDescriptorsSaysSo(t *testing.T) {
	address := testenv.FreeAddress(t, "127.0.0.1")
	files, err := localhub.Write(t.TempDir(), address, 2)
	if err != nil {
		t.Fatal(err)
	}
	log := start(t, underLimit(command(t, "", "hub", "--roster", files.Roster, "--key", files.HubKey), "24"))
	awaitLine(t, log, "listening")
	for range 30 {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	awaitLine(t, log, "run out of file descriptors")
}

func TestAClosedTerminalLeavesNoKeysBehind(t *testing.T) {
	// Under nohup, a child would inherit an ignored signal, unless this process handles it.
	_, stop := signal.NotifyContext(t.Context(), syscall.SIGHUP)
	defer stop()
	folder := t.TempDir()
	cmd := command(t, "TMPDIR="+folder, "run", "-n", "2", "sh", "-c", "echo ready >&2; exec sleep 600")
	log := start(t, cmd)
	awaitLine(t, log, "ready")
	if keys, _ := filepath.Glob(filepath.Join(folder, "*", "*.key")); len(keys) == 0 {
		t.Fatal("the run has no keys there")
	}
	_ = cmd.Process.Signal(syscall.SIGHUP)
	awaitLine(t, log, "hangup")
	if left, _ := os.ReadDir(folder); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestASignalWhileReadingIsNamed(t *testing.T) {
	cmd := command(t, "COMMUNICATOR=local", "train", "--data", "/dev/stdin", "--label", "y", "--model", filepath.Join(t.TempDir(), "m.json"))
	rows, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	log := start(t, cmd)
	// More than a pipe holds, so the command is reading by the time that this returns.
	block := strings.Repeat("1.5,2.5\n", 1<<17)
	_, _ = io.WriteString(rows, "x,y\n"+block)
	_ = cmd.Process.Signal(syscall.SIGTERM)
	for range 50 {
		_, _ = io.WriteString(rows, block) // it stops reading soon
	}
	_ = rows.Close()
	awaitLine(t, log, "terminated signal received")
}
