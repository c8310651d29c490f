//go:build linux

package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/adapter/cuda"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// start holds a job on the stand-ins' four GPUs.
func start(t *testing.T, kind string, size int, variables ...string) []*communicator.Comm {
	standIns(t)
	job := subject(t, kind, "", variables...).Job
	job.Size = size
	return job.Start(t)
}

func TestAllRanksAgreeOnTheTransport(t *testing.T) {
	for _, c := range []struct {
		name, kind, variable string
		transport            string // or none, for an error
		words                string
	}{
		{"a GPU each", "tcp", "A=", "nccl", "a GPU of its own"},
		{"a federation", "federated", "A=", "adapter", "hub"},
		{"a shared GPU", "tcp", "COMMUNICATOR_DEVICE=3", "adapter", "rank 0 and rank 1 share GPU-6464"},
		{"one rank lacks NCCL", "tcp", "1:COMMUNICATOR_NCCL_LIBRARY=/no/libnccl.so.2", "adapter", "rank 1 has no NCCL"},
		{"one rank declines", "tcp", "1:COMMUNICATOR_DEVICE_TRANSPORT=adapter", "adapter", "rank 1 has COMMUNICATOR_DEVICE_TRANSPORT"},
		{"versions differ", "tcp", "1:STANDIN_NCCL=22105", "adapter", "rank 1 has 2.21.5"},
		{"the plugin sees other GPUs", "tcp", "1:STANDIN_GPUS=x", "adapter", "CUDA_VISIBLE_DEVICES"},
		{"the plugin numbers GPUs differently", "nccl", "STANDIN_GPUS=dcba", "nccl", ""},
		{"nccl on a shared GPU", "nccl", "COMMUNICATOR_DEVICE=0", "", "rank 0 and rank 1 share"},
		{"streams differ", "nccl", "1:COMMUNICATOR_NCCL_STREAMS=2", "", "but 2 on rank 1"},
		{"no such GPU", "tcp", "1:COMMUNICATOR_DEVICE=4", "", "rank 1 cannot use a GPU: there is no GPU 4"},
	} {
		t.Run(c.name, func(t *testing.T) {
			hosts := start(t, c.kind, 2, c.variable)
			must(t, commtest.Each(2, func(rank int) error {
				dev, err := factory.Device(t.Context(), hosts[rank], factory.DefaultDevice)
				if err != nil {
					if c.transport != "" || !strings.Contains(err.Error(), c.words) {
						return err
					}
					return hosts[rank].Barrier(t.Context()) // host calls still work
				}
				if dev.Transport != c.transport || !strings.Contains(dev.Reason, c.words) {
					return fmt.Errorf("chose %s: %s", dev.Transport, dev.Reason)
				}
				device, err := cuda.Open(dev.Ordinal)
				if err != nil {
					return err
				}
				r := devicetest.Rank{Subject: devicetest.Subject{GPU: device}, Host: hosts[rank], Device: dev.Comm}
				return errors.Join(r.Check(t.Context(), devicetest.Sum(9)), device.Close(), hosts[rank].Close())
			}))
		})
	}
}

// Rank 1's plugin has a host name of its own, and the ranks still meet on loopback.
func TestNCCLLeavesAHostOnlyIfTCPNeedNotEncrypt(t *testing.T) {
	standIns(t)
	if out, err := exec.Command("unshare", "--map-root-user", "--uts", "true").CombinedOutput(); err != nil {
		testenv.Missing(t, fmt.Sprintf("a namespace for a host name (%v: %s)", err, out))
	}
	for _, c := range []struct{ kind, encryption, transport, words string }{
		{"tcp", "", "adapter", "NCCL does not encrypt"}, {"tcp", "off", "nccl", ""}, {"nccl", "", "nccl", ""},
	} {
		self, err := os.Executable()
		folder := t.TempDir()
		script := fmt.Sprintf("#!/bin/sh\nexec unshare --map-root-user --uts sh -ec 'hostname far; exec \"$@\"' sh %q %s%s\n", self, channel.ServeFlag, c.kind)
		must(t, errors.Join(err, os.WriteFile(filepath.Join(folder, "fedcomm-plugin-"+c.kind), []byte(script), 0o755)))
		// From its namespace the stand-in cannot map the trainer's memory, so under nccl rank 1 goes no further than the choice.
		hosts := start(t, c.kind, 3, "COMMUNICATOR_ENCRYPTION="+c.encryption, "1:COMMUNICATOR_PLUGIN_PATH="+folder, "0:COMMUNICATOR_DEVICE=0", "1:COMMUNICATOR_DEVICE=1", "2:COMMUNICATOR_DEVICE=2")
		must(t, commtest.Each(3, func(rank int) error {
			err := sumOn(t.Context(), hosts[rank], c.transport, c.words)
			if c.kind == "nccl" {
				return devicetest.Expect(err, communicator.ErrUnsupported, "NCCL cannot start on rank 1", "cannot map")
			}
			if err != nil || rank == 1 {
				return err
			}
			group, err := hosts[rank].Group(t.Context(), "one host", []int{0, 2})
			if err != nil {
				return err
			}
			return sumOn(t.Context(), group, "nccl")
		}))
	}
}

func TestNCCLSaysWhatIsMissingOnWhichRank(t *testing.T) {
	standIns(t)
	for variable, words := range map[string]string{"COMMUNICATOR_NCCL_LIBRARY=/no/libnccl.so.2": "cannot load NCCL", "STANDIN_GPUS=": "no CUDA-capable device"} {
		job := subject(t, "nccl", "", "1:"+variable).Job
		job.Size = 2
		_, errs := job.Try(t)
		for _, err := range errs {
			must(t, devicetest.Expect(err, communicator.ErrUnsupported, "rank 1", words))
		}
	}
}

func TestTheDeviceMap(t *testing.T) {
	hosts := start(t, "tcp", 3, "0:COMMUNICATOR_DEVICE=2", "COMMUNICATOR_DEVICE_TRANSPORT=adapter")
	uuid := func(b string) string { return strings.ReplaceAll("GPU-xxxx-xx-xx-xx-xxxxxx", "x", b) }
	want := factory.DeviceMap{
		Ranks:   []factory.RankDevice{{Device: 0, Ordinal: 2, Driver: "12.9"}, {Device: 1, Ordinal: 1, Driver: "12.9"}, {Device: 0, Ordinal: 2, Driver: "12.9"}},
		Devices: []factory.MappedDevice{{UUID: uuid("63"), Name: "Stand-in c", Ranks: []int{0, 2}}, {UUID: uuid("62"), Name: "Stand-in b", Ranks: []int{1}}},
	}
	must(t, commtest.Each(3, func(rank int) error {
		dev, err := factory.Device(t.Context(), hosts[rank], factory.DefaultDevice)
		if err == nil && !reflect.DeepEqual(dev.Map, want) {
			return fmt.Errorf("the map is %+v", dev.Map)
		}
		return err
	}))
}

func TestPartiesLearnLittleOfEachOthersGPUs(t *testing.T) {
	hosts := start(t, "federated", 2)
	must(t, commtest.Each(2, func(rank int) error {
		dev, err := factory.Device(t.Context(), hosts[rank], rank)
		if err != nil {
			return err
		}
		if text := fmt.Sprint(dev.Map); len(dev.Map.Devices) != 2 || strings.Contains(text, "GPU-") || strings.Contains(text, "Stand-in") || strings.Contains(text, "12.9") {
			return fmt.Errorf("the map is %s", text)
		}
		return nil
	}))
}

// The rule follows what the backend says of itself, and not the name that it is served under.
func TestAFederationUnderAnotherNameStillKeepsNCCLOut(t *testing.T) {
	standIns(t)
	self, err := os.Executable()
	folder := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\nexec %q %sfederated\n", self, channel.ServeFlag)
	must(t, errors.Join(err, os.WriteFile(filepath.Join(folder, "fedcomm-plugin-site"), []byte(script), 0o755)))
	job := devicetest.Job{Type: "federated", Size: 2, Settings: map[string]string{"COMMUNICATOR": "site", "plugin_path": folder}}
	hosts := job.Start(t)
	must(t, commtest.Each(2, func(rank int) error {
		dev, err := factory.Device(t.Context(), hosts[rank], rank)
		if err != nil {
			return err
		}
		if info := hosts[rank].Info(); info.Name != "site" || !info.MasksSums || dev.Transport != "adapter" || strings.Contains(fmt.Sprint(dev.Map), "GPU-") {
			return fmt.Errorf("%+v chose %s, with the map %v", info, dev.Transport, dev.Map)
		}
		return nil
	}))
	// Its death is reported too, long before the hub's grace period is over.
	ctx, cancel := context.WithTimeout(t.Context(), promptly)
	defer cancel()
	must(t, syscall.Kill(hosts[1].Info().Process, syscall.SIGKILL))
	must(t, devicetest.Expect(hosts[0].Barrier(ctx), communicator.ErrPeerLost, "its plugin process died"))
}

// The map would show two GPUs if the parties compared their NCCL_HOSTID.
func TestPartiesKeepTheirHostIDs(t *testing.T) {
	hosts := start(t, "federated", 2, "0:NCCL_HOSTID=ward-7", "1:NCCL_HOSTID=ward-9")
	must(t, commtest.Each(2, func(rank int) error {
		dev, err := factory.Device(t.Context(), hosts[rank], 0)
		if err == nil && len(dev.Map.Devices) != 1 {
			return fmt.Errorf("the map is %v", dev.Map)
		}
		return err
	}))
}

// Rank 1 plays its part on the host, and describes a GPU of its own invention.
func TestAGPUsNameCannotDriveATerminal(t *testing.T) {
	ctx, hosts := t.Context(), start(t, "tcp", 2, "COMMUNICATOR_DEVICE_TRANSPORT=adapter")
	must(t, commtest.Each(2, func(rank int) error {
		if rank == 1 {
			_, err := hosts[1].Topology(ctx)
			cards := fmt.Appendf(nil, "%1024s%-1024s", "", `{"Version":2,"Name":"a\u001b[2J\nb"}`)
			return errors.Join(err, communicator.Allgather(ctx, hosts[1], cards), communicator.Allreduce(ctx, hosts[1], []int64{4 << 20}, communicator.Min))
		}
		dev, err := factory.Device(ctx, hosts[0], 0)
		if err == nil && dev.Map.Devices[1].Name != `a\x1b[2J\nb` {
			return fmt.Errorf("the name is %q", dev.Map.Devices[1].Name)
		}
		return err
	}))
}

func TestARankDrivesOneGPU(t *testing.T) {
	ctx, host := t.Context(), start(t, "local", 1)[0]
	first, err := factory.Device(ctx, host, 1)
	must(t, err)
	if again, err := factory.Device(ctx, host, factory.DefaultDevice); again != first {
		t.Errorf("a second request gave another communicator, and the error %v", err)
	}
	group, err := host.Group(ctx, "group", []int{0})
	must(t, err)
	for _, c := range []*communicator.Comm{host, group} {
		_, err = factory.Device(ctx, c, 2)
		must(t, devicetest.Expect(err, communicator.ErrInvalid, "drives GPU 1", "GPU 2"))
	}
	other := devicetest.Rank{Subject: devicetest.Subject{GPU: openGPU(t)}, Host: host, Device: first.Comm}
	must(t, devicetest.Expect(other.Check(ctx, devicetest.Sum(1)), communicator.ErrInvalid, "is to GPU 0", "drives GPU 1"))
	must(t, host.Close())
	must(t, devicetest.Expect(first.Synchronize(ctx, adapter.DefaultStream), communicator.ErrClosed))
}

func TestCUDAAndNCCLStartOnTheChosenCore(t *testing.T) {
	standIns(t)
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	core := 0
	for !allowed.IsSet(core) {
		core++
	}
	tr := newTrace(t)
	subject(t, "nccl", "nccl", tr.variable(), fmt.Sprint("COMMUNICATOR_DEVICE_CORE=", core)).Each(t, 1, func(ctx context.Context, r devicetest.Rank) error {
		return r.Check(ctx, devicetest.Sum(1))
	})
	tr.want(t, map[string]int{
		"cuInit cores=1\n": 1, "cuDevicePrimaryCtxRetain cores=1\n": 2, "ncclGetUniqueId cores=1\n": 1, "ncclCommInitRank cores=1\n": 1,
		fmt.Sprintf("ncclLaunch cores=%d\n", runtime.NumCPU()): 1,
	})

	_, err := factory.Device(t.Context(), start(t, "local", 1, "COMMUNICATOR_DEVICE_CORE=1023")[0], 0)
	must(t, devicetest.Expect(err, communicator.ErrUnsupported, "core 1023", "COMMUNICATOR_DEVICE_CORE"))
}
