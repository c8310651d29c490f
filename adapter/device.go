// Package adapter is the device communicator: collectives on memory that is held
// on a GPU. It works over any host communicator and any [Device]. Programs get one
// from factory.Device, which adds NCCL where the deployment allows it:
//
//	import _ "github.com/fedcomm/fedcomm/adapter/cuda"
//
//	dev, err := factory.Device(ctx, comm, factory.DefaultDevice)
//	...
//	histogram := adapter.Buffer{Pointer: p, Len: n, Type: communicator.Float64}
//	err = dev.Allreduce(ctx, histogram, communicator.Sum, stream)
//
// A call starts once the work on the caller's stream is done, and returns once
// its results are in place, for any stream to read. It takes its turn among the
// host communicator's collectives, follows their rules, and fails as they do.
package adapter

import (
	"context"

	"github.com/fedcomm/fedcomm/communicator"
)

// Pointer is an address in device memory, such as a CUdeviceptr.
type Pointer uintptr

// Stream is a queue of work on a device, such as a CUstream or a cudaStream_t.
type Stream uintptr

// DefaultStream is the stream that work goes to when it names none.
const DefaultStream Stream = 0

// Buffer is Len elements in device memory. It may be any part of an allocation.
type Buffer struct {
	Pointer Pointer
	Len     int
	Type    communicator.Type
}

// Device is what the adapter needs of a GPU. Package cuda has one. Any goroutine
// may call its methods, and none of them waits for a stream.
type Device interface {
	// Check returns an error unless the n bytes at p are this device's memory.
	Check(p Pointer, n int) error
	// Pin page-locks host memory, so that copies can use it directly.
	Pin(host []byte) (unpin func() error, err error)
	// NewStream makes a stream that waits for no other.
	NewStream() (s Stream, destroy func() error, err error)
	// Download queues a copy from the device to the host.
	Download(to []byte, from Pointer, s Stream) error
	// Upload queues a copy from the host to the device.
	Upload(to Pointer, from []byte, s Stream) error
	// Idle reports whether all the work queued on s is done.
	Idle(s Stream) (bool, error)
}

// Direct carries calls from device to device, as NCCL does.
type Direct interface {
	// Supports reports whether Run can make the call, alike on every rank.
	Supports(call *communicator.Call) bool
	// Run makes a call that is not empty, on which all ranks have agreed and whose
	// input is ready at p. It may make collective calls on the host communicator.
	Run(ctx context.Context, call *communicator.Call, p Pointer) error
}
