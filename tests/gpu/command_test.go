//go:build linux

package gpu

import (
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// program returns a command of this module. The bundle has them beside the tests.
func program(t *testing.T, pkg string) string {
	if realGPU {
		self, err := os.Executable()
		must(t, err)
		return filepath.Join(filepath.Dir(self), filepath.Base(pkg))
	}
	if pkg == "cmd/fedcomm" {
		return testenv.Fedcomm(t)
	}
	path := filepath.Join(t.TempDir(), filepath.Base(pkg))
	output(t, nil, "go", "build", "-C", testenv.Root(t), "-o", path, "./"+pkg)
	return path
}

func run(t *testing.T, variables []string, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var out, log strings.Builder
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), variables...), &out, &log
	err = cmd.Run()
	return out.String(), log.String(), err
}

func output(t *testing.T, variables []string, args ...string) string {
	t.Helper()
	stdout, stderr, err := run(t, variables, args...)
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, stderr)
	}
	return stdout
}

// job runs two ranks on GPU 0, which under nccl pose as two machines.
func job(t *testing.T, kind string, args ...string) string {
	t.Helper()
	openGPU(t)
	command := []string{program(t, "cmd/fedcomm"), "run", "-n", "2", "--", "env", "COMMUNICATOR_DEVICE=0"}
	if kind == "nccl" {
		command = append(command, "NCCL_HOSTID=rank{rank}", "NCCL_SOCKET_IFNAME=lo")
	}
	return output(t, []string{"COMMUNICATOR=" + kind}, append(command, args...)...)
}

func TestTheExampleRunsUnchanged(t *testing.T) {
	testenv.Slow(t)
	openGPU(t)
	example := program(t, "examples/gpu-histogram")
	for kind, transport := range map[string]string{"nccl": "nccl", "tcp": "adapter", "federated": "adapter"} {
		if got, want := job(t, kind, example), "summed by "+transport+": 100000 rows, gradient -5\n"; got != want {
			t.Errorf("under %s it printed %q, want %q", kind, got, want)
		}
	}
}

func TestBenchTimesDeviceCalls(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct{ kind, option, transport string }{
		{"tcp", "--op=allgatherv", "adapter"}, {"tcp", "--pageable", "pageable"},
		{"nccl", "--op=reduce-scatter", "nccl"}, {"nccl", "communicator_in_process=on", "nccl"},
	} {
		var r struct {
			Transport    string
			Bytes, Wrong int
			MedianMicros float64 `json:"median_us"`
		}
		text := job(t, c.kind, program(t, "cmd/fedcomm"), "bench", "--device", "0", "--sizes", "3MiB", "--time", "1ms", "--json", c.option)
		must(t, json.Unmarshal([]byte(text), &r))
		if r.Transport != c.transport || r.Bytes != 3<<20 || r.Wrong != 0 || r.MedianMicros <= 0 {
			t.Errorf("%v gave %s", c, text)
		}
	}
}

func TestDevicesPrintsTheMap(t *testing.T) {
	text := job(t, "nccl", program(t, "cmd/fedcomm"), "devices")
	words := []string{"UUID", "\n1 ", "master device is GPU-", "use nccl"}
	if !realGPU {
		words = append(words, "Stand-in a", "12.9", "2.28.9")
	}
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("want %q in:\n%s", word, text)
		}
	}
}

func TestDevicesWorksAlone(t *testing.T) {
	openGPU(t)
	for library, want := range map[string]string{os.Getenv("COMMUNICATOR_NCCL_LIBRARY"): "use nccl", "/no/libnccl.so.2": "use adapter"} {
		if text := output(t, []string{"COMMUNICATOR_NCCL_LIBRARY=" + library, "NCCL_SOCKET_IFNAME=lo"}, program(t, "cmd/fedcomm"), "devices"); !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestDevicesShowsTheAdapterWhereNCCLCannotStart(t *testing.T) {
	standIns(t)
	stdout, stderr, err := run(t, []string{"STANDIN_FAULT=newer-cuda"}, program(t, "cmd/fedcomm"), "devices")
	must(t, errors.Join(err, wantWords(stdout, "use adapter"), wantWords(stderr, "insufficient")))
}

func TestDoctorSaysWhatDeviceCallsWouldUse(t *testing.T) {
	openGPU(t)
	for _, c := range []struct {
		variables string
		fails     bool
		words     string
	}{
		{"COMMUNICATOR=tcp", false, "would use NCCL 2."},
		{"COMMUNICATOR=nccl", false, "would use NCCL 2."},
		{"COMMUNICATOR=tcp COMMUNICATOR_WORLD_SIZE=1", false, "adapter, because there is only one rank"},
		{"COMMUNICATOR=tcp COMMUNICATOR_DEVICE_TRANSPORT=adapter", false, "adapter, because variable COMMUNICATOR_DEVICE_TRANSPORT says so"},
		{"COMMUNICATOR=federated", true, "adapter, because in a federation"}, // it has no roster
		{"COMMUNICATOR=tcp COMMUNICATOR_NCCL_LIBRARY=/no/libnccl.so.2", false, "WARN  gpu       device calls would use the adapter, because"},
		{"COMMUNICATOR=nccl COMMUNICATOR_NCCL_LIBRARY=/no/libnccl.so.2", true, "FAIL  gpu       device calls would fail, because"},
		{"COMMUNICATOR=tcp COMMUNICATOR_DEVICE=99", false, "there is no GPU 99"},
		{"COMMUNICATOR=tcp STANDIN_FAULT=newer-cuda", false, "Fix: install an NCCL that is built for this driver's CUDA"},
		{"COMMUNICATOR=tcp STANDIN_GPUS=", false, "ok    gpu       only calls on device memory need one"},
		{"COMMUNICATOR=nccl STANDIN_GPUS=", true, "FAIL  gpu       the NVIDIA driver cannot start"},
	} {
		if realGPU && strings.Contains(c.variables, "STANDIN") {
			continue
		}
		place := []string{"COMMUNICATOR_RANK=0", "COMMUNICATOR_WORLD_SIZE=2", "COMMUNICATOR_ADDRESS=" + testenv.FreeAddress(t, "127.0.0.1"), "NCCL_SOCKET_IFNAME=lo"}
		report, _, err := run(t, append(place, strings.Fields(c.variables)...), program(t, "cmd/fedcomm"), "doctor")
		t.Log("\n" + report)
		if (err != nil) != c.fails || !strings.Contains(report, c.words) {
			t.Errorf("with %s it ended with %v; want %q", c.variables, err, c.words)
		}
	}
}

func TestNCCLWithNoDriverSaysSoInOneLine(t *testing.T) {
	standIns(t)
	// The loader stops at a broken library, and so finds no real one either.
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "libcuda.so.1"), nil, 0o644))
	_, stderr, err := run(t, []string{"COMMUNICATOR=nccl", "LD_LIBRARY_PATH=" + dir}, program(t, "cmd/fedcomm"), "bench")
	if err == nil || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, "no NVIDIA driver") {
		t.Errorf("it ended with %v, and printed:\n%s", err, stderr)
	}
}

func TestOnlyProgramsThatOptInLinkTheLoader(t *testing.T) {
	testenv.Slow(t)
	if realGPU {
		t.Skip("this test needs Go, and runs in `make test`")
	}
	root := testenv.Root(t)
	if strings.Contains(output(t, nil, "go", "list", "-C", root, "-deps", "./factory", "./adapter"), "purego") {
		t.Error("factory or adapter imports purego")
	}
	path := filepath.Join(t.TempDir(), "fedcomm")
	output(t, []string{"CGO_ENABLED=0"}, "go", "build", "-C", root, "-tags", "nocuda", "-o", path, "./cmd/fedcomm")
	file, err := elf.Open(path)
	must(t, err)
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Error("-tags nocuda does not give a static binary")
	}
	if _, stderr, _ := run(t, nil, path, "devices"); !strings.Contains(stderr, "built without CUDA") {
		t.Errorf("its devices command printed:\n%s", stderr)
	}
}
