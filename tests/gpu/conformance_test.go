//go:build linux

package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestAdapterWorksOnCUDA(t *testing.T) {
	for _, kind := range []string{"tcp", "federated"} {
		t.Run(kind, func(t *testing.T) {
			// Without a GPU, package adapter runs the rest of the suite.
			if s := subject(t, kind, "adapter", "COMMUNICATOR_DEVICE_TRANSPORT=adapter"); realGPU {
				s.Conform(t)
			} else if kind == "tcp" {
				s.Each(t, 2, both)
			} else {
				s.Each(t, 2, devicetest.Results)
			}
		})
	}
}

func TestNCCLConforms(t *testing.T) {
	testenv.Slow(t)
	subject(t, "nccl", "nccl").Conform(t)
}

// The tcp backend does this work, and runs the whole suite in its own tests.
func TestNCCLCarriesHostCalls(t *testing.T) {
	openGPU(t)
	connect := func(_ context.Context, size int, options communicator.Options) ([]commtest.Member, error) {
		comms, errs := devicetest.Job{
			Type: "nccl", Size: size, Options: []factory.Option{factory.WithLogger(options.Logger)},
			Settings: map[string]string{"timeout": cmp.Or(options.Timeout, communicator.DefaultTimeout).String()},
		}.Try(t)
		members := make([]commtest.Member, size)
		for rank, comm := range comms {
			members[rank].Comm = comm
		}
		return members, errors.Join(errs...)
	}
	for _, c := range commtest.Cases() {
		if realGPU || c.Name == "results with 2 ranks" || c.Name == "abort" {
			t.Run(c.Name, func(t *testing.T) { must(t, c.Run(t.Context(), connect)) })
		}
	}
}

const mapping = "COMMUNICATOR_NCCL_MAPPING=on"

func both(ctx context.Context, r devicetest.Rank) error {
	return errors.Join(devicetest.Results(ctx, r), devicetest.Large(ctx, r), r.Host.Close())
}

func TestNCCLWorksBesideTCP(t *testing.T) { subject(t, "tcp", "nccl", mapping).Each(t, 2, both) }

func TestNCCLWorksInProcess(t *testing.T) {
	subject(t, "nccl", "nccl", "COMMUNICATOR_IN_PROCESS=on").Each(t, 1, both)
}

func TestNCCLWorksWithoutSharedMemory(t *testing.T) {
	subject(t, "nccl", "nccl", "COMMUNICATOR_PLUGIN_CHANNEL=grpc").Each(t, 2, devicetest.Large)
}

func TestEachStreamHasItsOwnCommunicator(t *testing.T) {
	tr := newTrace(t)
	subject(t, "nccl", "nccl", "COMMUNICATOR_NCCL_STREAMS=3", tr.variable()).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		err := errors.Join(r.Check(ctx, devicetest.Sum(1<<20)), r.Host.Barrier(ctx))
		if launches := tr.count("ncclLaunch"); !realGPU && launches != 6 {
			err = errors.Join(err, fmt.Errorf("two ranks made %d launches for a large call, want 3 each", launches))
		}
		return errors.Join(err, r.Host.Barrier(ctx), devicetest.Large(ctx, r), r.Host.Close())
	})
	if !realGPU {
		tr.want(t, map[string]int{"ncclGetUniqueId": 3, "ncclCommInitRank": 6, "ncclCommAbort": 6})
	}
}

// One rank's staging buffer is too small for the call, so both must cut it alike.
func TestOneRankStagesACallLargerThanItsBuffer(t *testing.T) {
	subject(t, "nccl", "nccl", "0:"+mapping).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		return errors.Join(r.Check(ctx, devicetest.Sum(1<<19)), r.Check(ctx, r.Call(communicator.KindReduceScatter, communicator.Int64, communicator.Sum, 8<<20+7)))
	})
}

func TestAFreedAddressIsMappedAfresh(t *testing.T) {
	tr := newTrace(t)
	subject(t, "nccl", "nccl", mapping, tr.variable()).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		// The ranks share this process's memory, and allocate in turn to get their addresses back.
		inTurn := func(f func() error) (err error) {
			for rank := range r.Host.Size() {
				if rank == r.Host.Rank() {
					err = errors.Join(err, f())
				}
				err = errors.Join(err, r.Host.Barrier(ctx))
			}
			return err
		}
		var first, p adapter.Pointer
		for round := range 3 {
			err := inTurn(func() (err error) {
				p, err = r.GPU.Alloc(4 << 20)
				return err
			})
			first = cmp.Or(first, p)
			if !realGPU && p != first {
				return fmt.Errorf("round %d got a new address, and so tests nothing", round)
			}
			err = errors.Join(err, r.CheckAt(ctx, devicetest.Sum(100+round), p), r.CheckAt(ctx, devicetest.Sum(7), p+3<<20))
			if err := errors.Join(err, inTurn(func() error { return r.GPU.Free(p) })); err != nil {
				return err
			}
		}
		return r.Host.Close()
	})
	if !realGPU {
		tr.want(t, map[string]int{"cuIpcOpenMemHandle": 8, "cuIpcCloseMemHandle": 8}) // with the staging buffers
	}
}

func TestByDefaultNoMemoryThatTheTrainerMayFreeIsMapped(t *testing.T) {
	standIns(t)
	tr := newTrace(t)
	subject(t, "nccl", "nccl", tr.variable()).Each(t, 1, func(ctx context.Context, r devicetest.Rank) error {
		p, err := r.GPU.Alloc(4 << 20)
		return errors.Join(err, r.CheckAt(ctx, devicetest.Sum(9), p), r.GPU.Free(p))
	})
	tr.want(t, map[string]int{"cuIpcOpenMemHandle": 1}) // the staging buffer
}

func TestMappingsAreBounded(t *testing.T) {
	standIns(t)
	tr := newTrace(t)
	subject(t, "nccl", "nccl", mapping, tr.variable()).Each(t, 1, func(ctx context.Context, r devicetest.Rank) error {
		for range 12 {
			p, err := r.GPU.Alloc(2 << 20)
			defer func() { _ = r.GPU.Free(p) }()
			if err := errors.Join(err, r.CheckAt(ctx, devicetest.Sum(9), p)); err != nil {
				return err
			}
		}
		tr.want(t, map[string]int{"cuIpcOpenMemHandle": 13, "cuIpcCloseMemHandle": 5}) // with the staging buffer
		return nil
	})
}

func TestMemoryThatCannotBeExportedIsStaged(t *testing.T) {
	standIns(t)
	subject(t, "nccl", "nccl", mapping).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		p, err := r.GPU.Alloc(4<<20 + 13) // see UNEXPORTABLE_REMAINDER
		return errors.Join(err, r.CheckAt(ctx, devicetest.Sum(1<<18), p), r.GPU.Free(p))
	})
}

func TestWhatNCCLLacksGoesThroughTheAdapter(t *testing.T) {
	standIns(t)
	tr := newTrace(t)
	subject(t, "nccl", "nccl", tr.variable()).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		err := errors.Join(
			r.Check(ctx, r.Call(communicator.KindAllreduce, communicator.Int64, communicator.Xor, 9)),
			r.Check(ctx, r.Call(communicator.KindAllreduce, communicator.Int16, communicator.Sum, 9)),
			r.Check(ctx, r.Call(communicator.KindAllreduce, communicator.Float32, communicator.Max, 9)))
		// Nor does a mismatch reach NCCL.
		return errors.Join(err, devicetest.Expect(r.Check(ctx, devicetest.Sum(9+r.Host.Rank())), communicator.ErrMismatch))
	})
	tr.want(t, map[string]int{"ncclCommInitRank": 2, "ncclLaunch": 0})
}
