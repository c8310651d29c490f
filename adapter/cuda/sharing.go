package cuda

import (
	"fmt"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/internal/gpu"
)

// sharing adds what a trainer and its nccl plugin need to share device memory.
type sharing struct{ *Device }

func (d sharing) Within(f func() error) error { return d.within(f) }

func (d sharing) Copy(to, from adapter.Pointer, n int, s adapter.Stream) error {
	return d.do("copy within the GPU", func() result { return cu.copy(to, from, uintptr(n), s) })
}

func (d sharing) Locate(p adapter.Pointer) (gpu.Allocation, error) {
	a, err := d.attributes(p)
	return gpu.Allocation{ID: a.id, Base: adapter.Pointer(a.start), Size: int(a.size), Exportable: a.exportable != 0}, err
}

func (d sharing) Export(base adapter.Pointer) (gpu.Handle, error) {
	var h ipcHandle
	err := d.do("export device memory", func() result { return cu.ipcGet(&h, base) })
	return h.bytes, err
}

func (d sharing) Import(h gpu.Handle) (base adapter.Pointer, unmap func() error, err error) {
	err = d.within(func() error {
		if r := cu.ipcOpen(&base, ipcHandle{h}, ipcLazyPeerAccess); r != success {
			return fmt.Errorf("cannot map the trainer's device memory (%s); set COMMUNICATOR_IN_PROCESS=on, or remove COMMUNICATOR_NCCL_MAPPING=on if earlier calls worked", r.text())
		}
		return nil
	})
	if err != nil {
		return 0, nil, err
	}
	return base, func() error { return d.do("unmap device memory", func() result { return cu.ipcClose(base) }) }, nil
}
