// Package cuda is the adapter's device for NVIDIA GPUs. It loads the driver when
// first used, so building it needs neither CUDA nor cgo. Importing it is what
// lets factory.Device use a GPU, and makes a program link to the C library.
//
// It works in each GPU's primary context, as the CUDA runtime and the libraries
// built on it do, and leaves the calling thread's current context as it found it.
package cuda

import (
	"cmp"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
)

// Device is an open GPU. Besides being an [adapter.Device], it has enough to put
// data on the GPU in a program that has no other way to.
type Device struct {
	ordinal int
	handle  int32
	context uintptr
	closed  atomic.Bool
}

var _ adapter.Device = (*Device)(nil)

// Open opens the GPU with that ordinal among the visible ones.
func Open(ordinal int) (*Device, error) {
	all, err := driver{}.List()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= len(all) {
		return nil, communicator.Invalidf("there is no GPU %d; give an ordinal from 0 to %d, or check CUDA_VISIBLE_DEVICES", ordinal, len(all)-1)
	}
	d := &Device{ordinal: ordinal}
	r := cu.deviceGet(&d.handle, int32(ordinal))
	if r == success {
		r = cu.primaryCtxRetain(&d.context, d.handle)
	}
	if r != success {
		return nil, fmt.Errorf("cannot open GPU %d (%s); check with nvidia-smi that it has free memory, and that its compute mode lets this process in", ordinal, r.text())
	}
	return d, nil
}

// Close gives up the GPU's context. If nothing else in the process holds it, all
// the memory allocated on that GPU goes with it.
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	return cu.primaryCtxRelease(d.handle).check("release the GPU")
}

// within makes the context current around f. That is a thread's state, so the
// goroutine must stay on its thread.
func (d *Device) within(f func() error) error {
	if d.closed.Load() {
		return communicator.Errorf(communicator.ErrClosed, communicator.NoRank, "GPU %d is closed; use it before Close, or open it again", d.ordinal)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.ctxPush(d.context).check("enter the GPU's context"); err != nil {
		return err
	}
	err := f()
	return cmp.Or(err, cu.ctxPop(new(uintptr)).check("leave the GPU's context"))
}

func (d *Device) do(doing string, call func() result) error {
	return d.within(func() error { return call().check(doing) })
}

// Alloc returns n bytes of device memory, which are not zeroed.
func (d *Device) Alloc(n int) (p adapter.Pointer, err error) {
	if n < 0 {
		return 0, communicator.Invalidf("cannot allocate %d bytes; ask for 0 or more", n)
	}
	// The driver refuses an empty allocation.
	err = d.do(fmt.Sprintf("allocate %d bytes on GPU %d", n, d.ordinal), func() result { return cu.memAlloc(&p, uintptr(max(n, 1))) })
	return p, err
}

// Free gives back memory from Alloc.
func (d *Device) Free(p adapter.Pointer) error {
	return d.do("free device memory", func() result { return cu.memFree(p) })
}

// Write copies ordinary host memory to the device, after the work on the default stream, and waits.
func (d *Device) Write(to adapter.Pointer, from []byte) error {
	defer runtime.KeepAlive(from)
	if err := d.Upload(to, from, adapter.DefaultStream); err != nil {
		return err
	}
	return d.finish()
}

// Read copies device memory to ordinary host memory, after the work on the default stream, and waits.
func (d *Device) Read(to []byte, from adapter.Pointer) error {
	defer runtime.KeepAlive(to)
	if err := d.Download(to, from, adapter.DefaultStream); err != nil {
		return err
	}
	return d.finish()
}

func (d *Device) finish() error {
	return d.do("finish a copy", func() result { return cu.streamSynchronize(adapter.DefaultStream) })
}

// Check implements [adapter.Device].
func (d *Device) Check(p adapter.Pointer, n int) error {
	a, err := d.attributes(p)
	switch {
	case err != nil:
		return err
	case a.memoryType != memoryTypeDevice:
		return communicator.Invalidf("the pointer %#x is not to device memory; pass host memory to the host communicator, and keep device memory allocated during a call", p)
	case int(a.ordinal) != d.ordinal:
		return communicator.Invalidf("the pointer %#x is to GPU %d, but this rank drives GPU %d; allocate there, or ask for the other GPU from the start", p, a.ordinal, d.ordinal)
	case a.size > 0 && uint64(p)+uint64(n) > a.start+a.size:
		return communicator.Invalidf("the call needs %d bytes at %#x, but that allocation ends after %d; check the length and the type", n, p, a.start+a.size-uint64(p))
	}
	return nil
}

// attributes are what the driver knows of a pointer: all zero if nothing. It
// writes 1, 4 or 8 bytes to each, which on little-endian machines read alike.
type attributes struct{ memoryType, id, ordinal, exportable, start, size uint64 }

func (d *Device) attributes(p adapter.Pointer) (*attributes, error) {
	a := new(attributes)
	return a, d.do("look up a pointer", func() result { return a.read(p) })
}

// read needs no current context.
func (a *attributes) read(p adapter.Pointer) result {
	names := [...]int32{attributeMemoryType, attributeBufferID, attributeOrdinal, attributeExportable, attributeRangeStart, attributeRangeSize}
	var values [len(names)]unsafe.Pointer
	for i, value := range [...]*uint64{&a.memoryType, &a.id, &a.ordinal, &a.exportable, &a.start, &a.size} {
		values[i] = unsafe.Pointer(value)
	}
	var pinner runtime.Pinner
	pinner.Pin(a)
	defer pinner.Unpin()
	return cu.pointerAttributes(uint32(len(names)), &names[0], &values[0], p)
}

// Pin implements [adapter.Device].
func (d *Device) Pin(host []byte) (unpin func() error, err error) {
	start := unsafe.SliceData(host)
	if err := d.do("page-lock host memory", func() result { return cu.hostRegister(start, uintptr(len(host)), hostRegisterPortable) }); err != nil {
		return nil, err
	}
	pinner := new(runtime.Pinner) // the driver keeps the address, which may be Go's
	pinner.Pin(start)
	return func() error {
		defer pinner.Unpin()
		return d.do("unlock host memory", func() result { return cu.hostUnregister(start) })
	}, nil
}

// NewStream implements [adapter.Device].
func (d *Device) NewStream() (s adapter.Stream, destroy func() error, err error) {
	if err := d.do("create a stream", func() result { return cu.streamCreate(&s, streamNonBlocking) }); err != nil {
		return 0, nil, err
	}
	return s, func() error { return d.do("destroy a stream", func() result { return cu.streamDestroy(s) }) }, nil
}

// Download implements [adapter.Device].
func (d *Device) Download(to []byte, from adapter.Pointer, s adapter.Stream) error {
	if len(to) == 0 {
		return nil
	}
	return d.do("copy from the GPU", func() result { return cu.download(&to[0], from, uintptr(len(to)), s) })
}

// Upload implements [adapter.Device].
func (d *Device) Upload(to adapter.Pointer, from []byte, s adapter.Stream) error {
	if len(from) == 0 {
		return nil
	}
	return d.do("copy to the GPU", func() result { return cu.upload(to, &from[0], uintptr(len(from)), s) })
}

// Idle implements [adapter.Device].
func (d *Device) Idle(s adapter.Stream) (idle bool, err error) {
	err = d.do("finish the work on a stream", func() result {
		r := cu.streamQuery(s)
		idle = r == success
		if r == notReady {
			return success
		}
		return r
	})
	return idle, err
}
