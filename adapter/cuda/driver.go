package cuda

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/internal/gpu"
)

const library = "libcuda.so.1"

// result is a CUresult.
type result int32

// These values are from cuda.h.
const (
	success  result = 0
	notReady result = 600

	streamNonBlocking    = 1
	hostRegisterPortable = 1
	ipcLazyPeerAccess    = 1
	memoryTypeDevice     = 2

	attributeMemoryType = 2
	attributeBufferID   = 7
	attributeOrdinal    = 9
	attributeExportable = 10
	attributeRangeStart = 11
	attributeRangeSize  = 12
)

// ipcHandle is a CUipcMemHandle, which C takes by value.
type ipcHandle struct{ bytes gpu.Handle }

// cu holds the driver's functions, once load has succeeded.
var cu struct {
	init              func(flags uint32) result
	driverGetVersion  func(version *int32) result
	getErrorString    func(r result, text **byte) result
	deviceGetCount    func(count *int32) result
	deviceGet         func(device *int32, ordinal int32) result
	deviceGetName     func(name *byte, length, device int32) result
	deviceGetUUID     func(uuid *[16]byte, device int32) result
	primaryCtxRetain  func(context *uintptr, device int32) result
	primaryCtxRelease func(device int32) result
	ctxPush           func(context uintptr) result
	ctxPop            func(context *uintptr) result
	memAlloc          func(p *adapter.Pointer, n uintptr) result
	memFree           func(p adapter.Pointer) result
	hostRegister      func(host *byte, n uintptr, flags uint32) result
	hostUnregister    func(host *byte) result
	upload            func(to adapter.Pointer, from *byte, n uintptr, s adapter.Stream) result
	download          func(to *byte, from adapter.Pointer, n uintptr, s adapter.Stream) result
	copy              func(to, from adapter.Pointer, n uintptr, s adapter.Stream) result
	streamCreate      func(s *adapter.Stream, flags uint32) result
	streamDestroy     func(s adapter.Stream) result
	streamQuery       func(s adapter.Stream) result
	streamSynchronize func(s adapter.Stream) result
	pointerAttributes func(n uint32, attributes *int32, values *unsafe.Pointer, p adapter.Pointer) result
	ipcGet            func(h *ipcHandle, base adapter.Pointer) result
	ipcOpen           func(base *adapter.Pointer, h ipcHandle, flags uint32) result
	ipcClose          func(base adapter.Pointer) result
}

// load finds and starts the driver. The names without _v2 that the library also
// exports are older functions, with other types.
var load = sync.OnceValue(func() error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("there is no NVIDIA driver (%w); install one, or start the container with its GPUs", err)
	}
	for name, function := range map[string]any{
		"cuInit": &cu.init, "cuDriverGetVersion": &cu.driverGetVersion, "cuGetErrorString": &cu.getErrorString,
		"cuDeviceGetCount": &cu.deviceGetCount, "cuDeviceGet": &cu.deviceGet,
		"cuDeviceGetName": &cu.deviceGetName, "cuDeviceGetUuid_v2": &cu.deviceGetUUID,
		"cuDevicePrimaryCtxRetain": &cu.primaryCtxRetain, "cuDevicePrimaryCtxRelease_v2": &cu.primaryCtxRelease,
		"cuCtxPushCurrent_v2": &cu.ctxPush, "cuCtxPopCurrent_v2": &cu.ctxPop,
		"cuMemAlloc_v2": &cu.memAlloc, "cuMemFree_v2": &cu.memFree,
		"cuMemHostRegister_v2": &cu.hostRegister, "cuMemHostUnregister": &cu.hostUnregister,
		"cuMemcpyHtoDAsync_v2": &cu.upload, "cuMemcpyDtoHAsync_v2": &cu.download, "cuMemcpyDtoDAsync_v2": &cu.copy,
		"cuStreamCreate": &cu.streamCreate, "cuStreamDestroy_v2": &cu.streamDestroy,
		"cuStreamQuery": &cu.streamQuery, "cuStreamSynchronize": &cu.streamSynchronize,
		"cuPointerGetAttributes": &cu.pointerAttributes,
		"cuIpcGetMemHandle":      &cu.ipcGet, "cuIpcOpenMemHandle_v2": &cu.ipcOpen, "cuIpcCloseMemHandle": &cu.ipcClose,
	} {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return fmt.Errorf("the NVIDIA driver is too old (%w); install one for CUDA 11.4 or later", err)
		}
		purego.RegisterFunc(function, address)
	}
	if r := cu.init(0); r != success {
		return fmt.Errorf("the NVIDIA driver cannot start (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES", r.text())
	}
	return nil
})

func (r result) text() string {
	var text *byte
	cu.getErrorString(r, &text) // leaves nil for a code that it does not know
	return fmt.Sprintf("CUDA error %d: %s", r, unix.BytePtrToString(text))
}

// check turns the result of doing something into an error, or nil.
func (r result) check(doing string) error {
	if r == success {
		return nil
	}
	return fmt.Errorf("cannot %s (%s); check the GPU's state and free memory with nvidia-smi", doing, r.text())
}

// driver is this package as the factory and the nccl plugin see it.
type driver struct{}

func init() { gpu.CUDA = driver{} }

func (driver) List() ([]gpu.Info, error) {
	if err := load(); err != nil {
		return nil, err
	}
	var count, version int32
	if err := cu.deviceGetCount(&count).check("count the GPUs"); err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, fmt.Errorf("%s sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES", library)
	}
	if err := cu.driverGetVersion(&version).check("read the driver's version"); err != nil {
		return nil, err
	}
	var all []gpu.Info
	for ordinal := range count {
		var device int32
		var name [96]byte
		var id [16]byte
		r := cu.deviceGet(&device, ordinal)
		if r == success {
			r = cu.deviceGetName(&name[0], int32(len(name)), device)
		}
		if r == success {
			r = cu.deviceGetUUID(&id, device)
		}
		if err := r.check(fmt.Sprint("identify GPU ", ordinal)); err != nil {
			return nil, err
		}
		all = append(all, gpu.Info{
			Ordinal: int(ordinal), Name: unix.ByteSliceToString(name[:]),
			UUID:   fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
			Driver: fmt.Sprintf("%d.%d", version/1000, version%1000/10),
		})
	}
	return all, nil
}

func (driver) Open(ordinal int) (gpu.Device, error) {
	d, err := Open(ordinal)
	if err != nil {
		return nil, err
	}
	return sharing{d}, nil
}

func (driver) Holder(p adapter.Pointer) (ordinal int, found bool) {
	a := new(attributes)
	if load() != nil || a.read(p) != success {
		return 0, false
	}
	return int(a.ordinal), a.memoryType == memoryTypeDevice
}
