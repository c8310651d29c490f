//go:build linux

package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/adapter/cuda"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
)

// failedStarts are the ways in which an NCCL that loads cannot start. Most leave
// the healthy rank inside NCCL, waiting for the other.
var failedStarts = []struct {
	name      string
	variables []string
	words     []string
}{
	{"exclusive compute mode", []string{"1:STANDIN_FAULT=exclusive"}, []string{"rank 1", "compute mode", "COMMUNICATOR_IN_PROCESS=on"}},
	{"exclusive compute mode at rank 0", []string{"0:STANDIN_FAULT=exclusive"}, []string{"rank 0", "compute mode"}},
	{"no CUDA IPC", []string{"1:STANDIN_FAULT=no-ipc"}, []string{"rank 1", "cannot map"}},
	{"a newer CUDA than the driver's", []string{"1:STANDIN_FAULT=newer-cuda"}, []string{"rank 1", "insufficient", "built for this driver"}},
	{"MIG slices", []string{"STANDIN_FAULT=mig"}, []string{"Duplicate GPU"}},
	{"a small /dev/shm", []string{"1:STANDIN_SHM=0"}, []string{"rank 1", "shared memory segment"}},
	{"a small /dev/shm at the first call", []string{"1:STANDIN_SHM=0", "NCCL_RUNTIME_CONNECT=1"}, []string{"rank 1", "shared memory segment"}},
	{"a start that hangs", []string{"1:STANDIN_FAULT=hang-init", "COMMUNICATOR_JOIN_TIMEOUT=8s"}, []string{"timed out after 8s", "NCCL_SOCKET_IFNAME"}},
	{"several streams on an old NCCL", []string{"STANDIN_NCCL=22501", "COMMUNICATOR_NCCL_STREAMS=2"}, []string{"2.26", "COMMUNICATOR_NCCL_STREAMS"}},
}

func wantWords(text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("want %q in: %s", word, text)
		}
	}
	return nil
}

// sumOn makes one call on the GPU that host drives, and checks its transport.
func sumOn(ctx context.Context, host *communicator.Comm, transport string, words ...string) error {
	dev, err := factory.Device(ctx, host, factory.DefaultDevice)
	if err != nil {
		return err
	}
	if dev.Transport != transport {
		return fmt.Errorf("want %s, got %s: %s", transport, dev.Transport, dev.Reason)
	}
	device, err := cuda.Open(dev.Ordinal)
	if err != nil {
		return err
	}
	r := devicetest.Rank{Subject: devicetest.Subject{GPU: device}, Host: host, Device: dev.Comm}
	return errors.Join(wantWords(dev.Reason, words...), r.Check(ctx, devicetest.Sum(9)), device.Close())
}

func TestAnNCCLThatCannotStartGivesWayToTheAdapter(t *testing.T) {
	for _, c := range failedStarts {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			hosts := start(t, "tcp", 2, c.variables...)
			must(t, commtest.Each(2, func(rank int) error {
				return errors.Join(sumOn(t.Context(), hosts[rank], "adapter", c.words...), hosts[rank].Close())
			}))
		})
	}
}

func TestUnderNCCLAFailedStartIsTheSameErrorEverywhere(t *testing.T) {
	for _, c := range failedStarts {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			hosts := start(t, "nccl", 2, c.variables...)
			errs := make([]error, 2)
			must(t, commtest.Each(2, func(rank int) error {
				_, errs[rank] = factory.Device(t.Context(), hosts[rank], factory.DefaultDevice)
				refused := devicetest.Expect(errs[rank], communicator.ErrUnsupported, c.words...)
				return errors.Join(refused, hosts[rank].Barrier(t.Context()), closeAndGone(t, hosts[rank]))
			}))
			if errs[0].Error() != errs[1].Error() {
				t.Errorf("the errors differ:\n%v\n%v", errs[0], errs[1])
			}
		})
	}
}

func TestAPluginThatCrashesAsItStartsIsLoggedAndReplacedByTheAdapter(t *testing.T) {
	standIns(t)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	tr := newTrace(t)
	job := subject(t, "tcp", "", "1:STANDIN_FAULT=crash-init", tr.variable()).Job
	job.Size = 2
	job.Options = []factory.Option{factory.WithLogger(hclog.New(&hclog.LoggerOptions{Output: log, Level: hclog.Warn}))}
	hosts := job.Start(t)
	must(t, commtest.Each(2, func(rank int) error { return sumOn(t.Context(), hosts[rank], "adapter", "rank 1") }))

	// Each would hold a context, and so GPU memory, for nothing.
	if running := tr.running(); len(running) > 0 {
		t.Errorf("the nccl plugins %v still run", running)
	}
	must(t, commtest.Each(2, func(rank int) error { return hosts[rank].Close() }))
	text, err := os.ReadFile(log.Name())
	must(t, err)
	if strings.Count(string(text), "device calls use adapter") != 2 {
		t.Errorf("want a warning from each rank in:\n%s", text)
	}
}

func TestAGroupThatCannotStartNCCLLeavesTheWorldItsOwn(t *testing.T) {
	for _, connect := range []string{"A=", "NCCL_RUNTIME_CONNECT=1"} {
		ctx, hosts := t.Context(), start(t, "tcp", 3, "1:STANDIN_SHM=1", connect)
		must(t, commtest.Each(3, func(rank int) error {
			err := sumOn(ctx, hosts[rank], "nccl")
			for _, members := range [][]int{{0, 1}, {0, 1, 2}} {
				if err != nil || rank >= len(members) {
					continue
				}
				var group *communicator.Comm
				group, err = hosts[rank].Group(ctx, "later", members)
				if err == nil {
					err = sumOn(ctx, group, "adapter", "rank 1", "shared memory segment")
				}
			}
			return errors.Join(err, sumOn(ctx, hosts[rank], "nccl"), hosts[rank].Close())
		}))
	}
}

func TestMIGSlicesUseAnNCCLThatTellsThemApart(t *testing.T) {
	hosts := start(t, "tcp", 2, "STANDIN_FAULT=mig", "STANDIN_NCCL=23007")
	must(t, commtest.Each(2, func(rank int) error { return sumOn(t.Context(), hosts[rank], "nccl") }))
}

// This one also runs on a GPU, where rank 1 names a network interface that it lacks.
func TestARankWhoseNCCLHasNoNetworkGivesWayToTheAdapter(t *testing.T) {
	broken := "1:STANDIN_FAULT=system-error"
	if realGPU {
		broken = "1:NCCL_SOCKET_IFNAME=absent0"
	}
	job := subject(t, "tcp", "nccl", "COMMUNICATOR_DEVICE=0", broken).Job
	job.Size = 2
	hosts := job.Start(t)
	must(t, commtest.Each(2, func(rank int) error {
		return errors.Join(sumOn(t.Context(), hosts[rank], "adapter", "cannot start on rank 1"), hosts[rank].Close())
	}))
}
