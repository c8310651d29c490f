// Package gpu is what the factory and the nccl plugin know of a GPU. It links no
// driver: importing adapter/cuda supplies one.
package gpu

import (
	"errors"

	"github.com/fedcomm/fedcomm/adapter"
)

// Info describes a GPU that this process can see.
type Info struct {
	Ordinal int
	UUID    string // as nvidia-smi prints it
	Name    string
	Driver  string // the newest CUDA version that the driver supports
}

// Driver finds and opens GPUs. The threads that it starts inherit the caller's
// affinity.
type Driver interface {
	// List returns the visible GPUs by ordinal: at least one, or an error.
	List() ([]Info, error)
	// Open retains a GPU's primary context, which the CUDA runtime also uses.
	Open(ordinal int) (Device, error)
	// Holder returns the ordinal of the GPU whose memory p points into, if there is one.
	Holder(p adapter.Pointer) (ordinal int, found bool)
}

// CUDA is the driver, once adapter/cuda has been imported.
var CUDA Driver = absent{}

type absent struct{}

var errAbsent = errors.New("this program was built without CUDA; import github.com/fedcomm/fedcomm/adapter/cuda, or use a fedcomm built without -tags nocuda")

func (absent) List() ([]Info, error)              { return nil, errAbsent }
func (absent) Open(int) (Device, error)           { return nil, errAbsent }
func (absent) Holder(adapter.Pointer) (int, bool) { return 0, false }

// Allocation is the whole of one device allocation.
type Allocation struct {
	// ID is never used again in this process, unlike an address. 0 is no allocation.
	ID         uint64
	Base       adapter.Pointer
	Size       int
	Exportable bool
}

// Handle names an allocation to another process.
type Handle [64]byte

// Device is an open GPU.
type Device interface {
	adapter.Device
	Alloc(n int) (adapter.Pointer, error)
	Free(p adapter.Pointer) error
	// Write and Read copy from and to ordinary host memory, and wait.
	Write(to adapter.Pointer, from []byte) error
	Read(to []byte, from adapter.Pointer) error
	// Copy queues a copy within the device.
	Copy(to, from adapter.Pointer, n int, s adapter.Stream) error
	// Locate finds the allocation that p points into.
	Locate(p adapter.Pointer) (Allocation, error)
	Export(base adapter.Pointer) (Handle, error)
	// Import maps another process's allocation.
	Import(h Handle) (base adapter.Pointer, unmap func() error, err error)
	// Within calls f on one thread, on which the device's context is current.
	Within(f func() error) error
	Close() error
}
