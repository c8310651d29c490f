//go:build linux

// Package gpu tests the CUDA binding, the nccl plugin and the choice between
// them. By default the tests run against the C stand-ins in testdata. With
// FEDCOMM_TEST_GPU set they run on GPU 0 and the real NCCL, as in the bundle that
// `make test-gpu` builds.
package gpu

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/adapter/cuda"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/sys/poll"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	_ "github.com/fedcomm/fedcomm/plugins/nccl"
)

var realGPU = os.Getenv("FEDCOMM_TEST_GPU") != ""

func TestMain(m *testing.M) {
	if _, err := exec.LookPath("cc"); err != nil || realGPU || os.Getenv("STANDIN_DIR") != "" {
		os.Exit(m.Run())
	}
	if err := overStandIns(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// overStandIns runs the tests again: the loader reads its path only as a process starts.
func overStandIns() error {
	dir, err := os.MkdirTemp("", "fedcomm-standins-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, cmd := range []*exec.Cmd{exec.Command("sh", "testdata/build.sh", dir), exec.Command(os.Args[0], os.Args[1:]...)} {
		cmd.Env = append(os.Environ(), "STANDIN_DIR="+dir, "LD_LIBRARY_PATH="+dir)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%v: %w", cmd, err)
		}
	}
	return nil
}

// openGPU opens GPU 0 for the length of a test.
func openGPU(t *testing.T) *cuda.Device {
	t.Helper()
	if !realGPU && os.Getenv("STANDIN_DIR") == "" {
		testenv.Missing(t, "cc on PATH")
	}
	device, err := cuda.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	return device
}

// standIns skips a test that steers or watches the libraries, on a real GPU.
func standIns(t *testing.T) {
	t.Helper()
	if realGPU {
		t.Skip("this test steers the stand-ins, and runs in `make test`")
	}
	openGPU(t)
}

// subject puts every rank on GPU 0, and demands a transport. For NCCL each rank
// poses as a machine of its own, which lets them share the GPU.
func subject(t *testing.T, kind, transport string, variables ...string) devicetest.Subject {
	return devicetest.Subject{
		GPU: openGPU(t),
		Job: devicetest.Job{Type: kind, Environment: func(rank int) []string {
			var own []string
			if transport == "nccl" {
				own = []string{fmt.Sprint("NCCL_HOSTID=rank", rank), "NCCL_SOCKET_IFNAME=lo"}
			}
			for _, v := range variables {
				// "1:NAME=value" is for rank 1 alone.
				if v[1] != ':' {
					own = append(own, v)
				} else if int(v[0]-'0') == rank {
					own = append(own, v[2:])
				}
			}
			return own
		}},
		Open: func(ctx context.Context, host *communicator.Comm) (*adapter.Comm, error) {
			dev, err := factory.Device(ctx, host, 0)
			if err != nil {
				return nil, err
			}
			if dev.Transport != transport {
				return nil, fmt.Errorf("want %s, got %s: %s", transport, dev.Transport, dev.Reason)
			}
			return dev.Comm, nil
		},
	}
}

// trace is the record that the stand-ins keep in plugin processes.
type trace string

func newTrace(t *testing.T) trace { return trace(filepath.Join(t.TempDir(), "trace")) }

func (tr trace) variable() string { return "STANDIN_TRACE=" + string(tr) }

func (tr trace) count(text string) int {
	lines, _ := os.ReadFile(string(tr)) // it does not exist before its first line
	return strings.Count(string(lines), text)
}

// await waits until the trace has text n times.
func (tr trace) await(ctx context.Context, text string, n int) error {
	ctx, cancel := context.WithTimeout(ctx, promptly)
	defer cancel()
	err := poll.Until(ctx, func() (bool, error) { return tr.count(text) >= n, nil })
	if err != nil {
		return fmt.Errorf("the trace has %q %d times, want %d: %w", text, tr.count(text), n, err)
	}
	return nil
}

// running lists the processes in the trace that have not ended.
func (tr trace) running() (ids []int) {
	lines, _ := os.ReadFile(string(tr))
	for line := range strings.Lines(string(lines)) {
		id, _ := strconv.Atoi(strings.Fields(line)[0])
		if syscall.Kill(id, 0) == nil && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (tr trace) want(t *testing.T, counts map[string]int) {
	t.Helper()
	for text, want := range counts {
		if got := tr.count(text); got != want {
			t.Errorf("the trace has %q %d times, want %d", text, got, want)
		}
	}
}
