package adapter_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/testkit/devicetest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func subject(kind string, device *late) devicetest.Subject {
	return devicetest.Subject{
		Job: devicetest.Job{Type: kind}, GPU: device,
		Open: func(ctx context.Context, host *communicator.Comm) (*adapter.Comm, error) {
			return adapter.New(ctx, host, device, adapter.Options{})
		},
	}
}

func TestConformsOverTCP(t *testing.T) { subject("tcp", newLate()).Conform(t) }

func TestConformsOverFederated(t *testing.T) {
	testenv.Slow(t)
	subject("federated", newLate()).Conform(t)
}

func TestStagingIsBoundedAndGivenBack(t *testing.T) {
	device := newLate()
	subject("tcp", device).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		if err := errors.Join(r.Check(ctx, devicetest.Sum(5<<20)), r.Host.Barrier(ctx)); err != nil {
			return err
		}
		return errors.Join(device.locked(func() error {
			if device.pinned != 2*8<<20 {
				return fmt.Errorf("two ranks pinned %d bytes for a call of 40 MiB, want 8 MiB each", device.pinned)
			}
			return nil
		}), r.Host.Barrier(ctx), r.Host.Close())
	})
	if device.pinned != 0 || len(device.streams) != 1 {
		t.Errorf("Close left %d bytes pinned, and %d streams", device.pinned, len(device.streams)-1)
	}
}

// Rank 1 plays its part on the host, and so sees each host call that rank 0 makes.
func TestAllgathervIsOneHostCall(t *testing.T) {
	subject("tcp", newLate()).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		values, counts := []int32{1, 1, 1}, []int{1, 2}
		if r.Host.Rank() == 1 {
			return communicator.Allgatherv(ctx, r.Host, []int32{0, 5, 6}, counts)
		}
		err := devicetest.Holding(r, values, func(buf adapter.Buffer) error {
			return r.Device.Allgatherv(ctx, buf, counts, adapter.DefaultStream)
		})
		if err == nil && [3]int32(values) != [3]int32{1, 5, 6} {
			return fmt.Errorf("gathered %v", values)
		}
		return err
	})
}

// Rank 1 plays its part on the host, and holds up each piece to look at rank 0's streams.
func TestCopiesOverlapTheNetwork(t *testing.T) {
	const piece = 4 << 20 / 8
	device, call := newLate(), devicetest.Sum(3*piece)
	subject("tcp", device).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error {
		if r.Host.Rank() == 0 {
			return devicetest.Holding(r, make([]int64, call.Length), func(buf adapter.Buffer) error {
				return r.Device.Allreduce(ctx, buf, communicator.Sum, adapter.DefaultStream)
			})
		}
		numbered := call
		numbered.Number = 1
		header := numbered.Header()
		if err := communicator.Allgather(ctx, r.Host, append(make([]byte, len(header)), header[:]...)); err != nil {
			return err
		}
		for j := range 3 {
			// This device copies only when asked, so what stays queued is what would overlap.
			if !eventually(func() bool { return device.busyStreams() == 1 }) {
				return fmt.Errorf("no copy is in flight while piece %d is on the network", j)
			}
			if err := communicator.Allreduce(ctx, r.Host, make([]int64, piece), communicator.Sum); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestWorksWhereMemoryCannotBePinned(t *testing.T) {
	device := newLate()
	device.cannotPin = true
	subject("tcp", device).Each(t, 2, func(ctx context.Context, r devicetest.Rank) error { return r.Check(ctx, devicetest.Sum(99)) })
}

func TestAStuckStreamTimesOutAndNamesItsRank(t *testing.T) {
	device := newLate()
	device.frozen = true
	s := subject("tcp", device)
	s.Job.Settings = map[string]string{"timeout": "2s"}
	s.Each(t, 1, func(ctx context.Context, r devicetest.Rank) error {
		return devicetest.Holding(r, []int64{1}, func(buf adapter.Buffer) error {
			stream, _, err := device.NewStream()
			err = errors.Join(err, device.Upload(buf.Pointer, []byte{1}, stream), r.Device.Allreduce(ctx, buf, communicator.Sum, stream))
			return errors.Join(devicetest.Expect(err, communicator.ErrTimeout, "GPU of rank 0"), devicetest.Expect(r.Host.Barrier(ctx), communicator.ErrTimeout))
		})
	})
}
