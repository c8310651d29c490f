// Package testenv finds what tests need beyond Go. Under plain `go test` a test
// skips, with the reason, if its need is not met. `make test` sets up every need
// and sets FEDCOMM_TEST_STRICT, under which the test fails instead.
package testenv

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator/commtest"
)

// Missing skips the test, or fails it under `make test`.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("FEDCOMM_TEST_STRICT") != "" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("this test needs %s; run `make test`", what)
}

// Slow leaves a test out of `make quick` and of the run under the race detector. `make test` runs it without.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test is slow, and runs without -short")
	}
}

// Python returns the interpreter that has the packages of requirements.txt.
func Python(t testing.TB) string {
	t.Helper()
	python := os.Getenv("FEDCOMM_TEST_PYTHON")
	if python == "" {
		Missing(t, "FEDCOMM_TEST_PYTHON, a Python with the packages of requirements.txt")
	}
	return python
}

// NewestXGBoost returns an interpreter that has the newest release of XGBoost.
func NewestXGBoost(t testing.TB) string {
	t.Helper()
	python := os.Getenv("FEDCOMM_TEST_NEWEST_PYTHON")
	if python == "" {
		Missing(t, "FEDCOMM_TEST_NEWEST_PYTHON, a Python with the newest XGBoost")
	}
	return python
}

// Program returns the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH")
	}
	return path
}

// Root returns the folder that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Dir(strings.TrimSpace(string(out)))
}

// Fedcomm returns the path of the fedcomm command, built from this tree. Go
// leaves the file alone while it is up to date, so all tests share one link step.
func Fedcomm(t testing.TB) string {
	t.Helper()
	root := Root(t)
	path := filepath.Join(root, ".tools", "test", "fedcomm")
	built.Lock()
	defer built.Unlock()
	if !built.done {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		// Test binaries of several packages run at once.
		lock, err := os.Create(path + ".lock")
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = lock.Close() }()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			t.Fatal(err)
		}
		build := exec.CommandContext(t.Context(), "go", "build", "-o", path, "./cmd/fedcomm")
		build.Dir = root
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building fedcomm: %v\n%s", err, out)
		}
		built.done = true
	}
	return path
}

var built struct {
	sync.Mutex
	done bool
}

// FreeAddress returns an address on host that a Go program can listen on, and that until the test ends
// Linux gives to nobody who asks for any port.
func FreeAddress(t testing.TB, host string) string {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// An open connection holds the port.
	client, err := net.DialTimeout("tcp", listener.Addr().String(), 10*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

// Conform runs the conformance suite as subtests.
func Conform(t *testing.T, connect commtest.Connect) {
	for _, c := range commtest.Cases() {
		t.Run(c.Name, func(t *testing.T) {
			if strings.HasPrefix(c.Name, "results with") && c.Name != "results with 3 ranks" {
				Slow(t)
			}
			if err := c.Run(t.Context(), connect); err != nil {
				t.Fatal(err)
			}
		})
	}
}
