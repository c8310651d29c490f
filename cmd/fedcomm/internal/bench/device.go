package bench

import (
	"context"
	"errors"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/gpu"
	"github.com/fedcomm/fedcomm/internal/oracle"
)

// MeasureDevice is [Measure] for a buffer on a GPU. With pageable it times what a
// trainer does without a device communicator: a copy down to ordinary memory, a
// host call and a copy up.
func MeasureDevice(ctx context.Context, c *communicator.Comm, o Options, size, ordinal int, pageable bool) (result Result, err error) {
	dev, err := factory.Device(ctx, c, ordinal)
	if err != nil {
		return result, err
	}
	device, err := gpu.CUDA.Open(dev.Ordinal)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	call := plan(o, c.Size(), size)
	buf := make([]byte, call.Length*call.Type.Size())
	p, err := device.Alloc(len(buf))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, device.Free(p)) }()

	s := oracle.New(call, c.Rank(), c.Size())
	subject := Subject{
		Fill: func() error {
			s.Fill(buf)
			return device.Write(p, buf)
		},
		Call: func() error { return dev.Do(ctx, call, p, adapter.DefaultStream) },
		Wrong: func() (int, error) {
			clear(buf)
			err := device.Read(buf, p)
			return s.Wrong(buf), err
		},
	}
	transport := dev.Transport
	if pageable {
		transport, subject.Call = "pageable", func() error {
			if err := device.Read(buf, p); err != nil {
				return err
			}
			if err := c.Do(ctx, call, buf); err != nil {
				return err
			}
			return device.Write(p, buf)
		}
	}
	result, err = Time(ctx, c, call, o.Budget, subject)
	result.Transport = transport
	return result, err
}
