package nccl

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu/ncclclient"
)

type (
	result    int32   // ncclResult_t
	handle    uintptr // ncclComm_t
	dataType  int32   // ncclDataType_t
	reduction int32   // ncclRedOp_t
	// uniqueID is an ncclUniqueId, which C takes by value.
	uniqueID struct{ bytes [ncclclient.IDSize]byte }
)

// These values are from nccl.h.
const (
	success     result = 0
	systemError result = 2
	inProgress  result = 7
)

// These are version codes.
const (
	firstWithGroupedAborts   = 22500
	firstWithOrderedLaunches = 22600
)

// failed reports an error. A non-blocking communicator's call may be in progress instead.
func (r result) failed() bool { return r != success && r != inProgress }

var (
	dataTypes = map[communicator.Type]dataType{
		communicator.Int8: 0, communicator.Uint8: 1, communicator.Int32: 2, communicator.Uint32: 3, communicator.Int64: 4,
		communicator.Uint64: 5, communicator.Float16: 6, communicator.Float32: 7, communicator.Float64: 8, communicator.BFloat16: 9,
	}
	reductions = map[communicator.Operator]reduction{communicator.Sum: 0, communicator.Max: 2, communicator.Min: 3}
)

// library is a loaded NCCL. It is never unloaded, since its threads may outlive us.
type library struct {
	code    int32 // such as 22809
	version string

	getVersion     func(version *int32) result
	getErrorString func(r result) string
	getLastError   func(comm handle) string
	getUniqueID    func(id *uniqueID) result
	commInitRank   func(comm *handle, size int32, id uniqueID, rank int32) result
	commAbort      func(comm handle) result
	getAsyncError  func(comm handle, r *result) result
	groupStart     func() result
	groupEnd       func() result
	allReduce      func(from, to adapter.Pointer, n uintptr, t dataType, op reduction, comm handle, s adapter.Stream) result
	reduceScatter  func(from, to adapter.Pointer, n uintptr, t dataType, op reduction, comm handle, s adapter.Stream) result
	reduce         func(from, to adapter.Pointer, n uintptr, t dataType, op reduction, root int32, comm handle, s adapter.Stream) result
	allGather      func(from, to adapter.Pointer, n uintptr, t dataType, comm handle, s adapter.Stream) result
	broadcast      func(from, to adapter.Pointer, n uintptr, t dataType, root int32, comm handle, s adapter.Stream) result
}

// load finds NCCL as the settings say, and binds its functions.
func load(values map[string]string) (*library, error) {
	opened, err := open(values)
	if err != nil {
		return nil, err
	}
	l := &library{}
	for name, function := range map[string]any{
		"ncclGetVersion": &l.getVersion, "ncclGetErrorString": &l.getErrorString, "ncclGetLastError": &l.getLastError,
		"ncclGetUniqueId": &l.getUniqueID, "ncclCommInitRank": &l.commInitRank, "ncclCommAbort": &l.commAbort,
		"ncclCommGetAsyncError": &l.getAsyncError, "ncclGroupStart": &l.groupStart, "ncclGroupEnd": &l.groupEnd,
		"ncclAllReduce": &l.allReduce, "ncclReduceScatter": &l.reduceScatter, "ncclReduce": &l.reduce,
		"ncclAllGather": &l.allGather, "ncclBroadcast": &l.broadcast,
	} {
		address, err := purego.Dlsym(opened, name)
		if err != nil {
			return nil, fmt.Errorf("this NCCL is too old (%w); install 2.13 or later", err)
		}
		purego.RegisterFunc(function, address)
	}
	if err := l.check(l.getVersion(&l.code), "report its version"); err != nil {
		return nil, err
	}
	l.version = fmt.Sprintf("%d.%d.%d", l.code/10000, l.code/100%100, l.code%100)
	return l, nil
}

// sharedMemorySize is a variable for tests. It returns 0 if there is no /dev/shm.
var sharedMemorySize = func() uint64 {
	var fs unix.Statfs_t
	_ = unix.Statfs("/dev/shm", &fs)
	return fs.Blocks * uint64(fs.Bsize)
}

// check turns the result of doing something into an error, or nil.
func (l *library) check(r result, doing string) error {
	if r == success {
		return nil
	}
	cause, remedy := l.getErrorString(r), "set NCCL_DEBUG=INFO and COMMUNICATOR_LOG_LEVEL=debug to see more, or do without NCCL by setting COMMUNICATOR=tcp and COMMUNICATOR_DEVICE_TRANSPORT=adapter"
	if last := l.getLastError(0); last != "" {
		cause += ": " + last
	}
	if strings.Contains(cause, "driver version is insufficient") {
		remedy = "install an NCCL that is built for this driver's CUDA, which nvidia-smi shows, and give its path in COMMUNICATOR_NCCL_LIBRARY"
	}
	// Docker's default of 64 MiB is the usual cause of a system error.
	if size := sharedMemorySize(); r == systemError && size < 1<<30 {
		remedy = fmt.Sprintf("/dev/shm holds only %s, so start the container with --shm-size=1g or --ipc=host, give a Kubernetes pod an emptyDir of medium Memory there, or set NCCL_SHM_DISABLE=1; otherwise %s",
			humanize.IBytes(size), remedy)
	}
	return fmt.Errorf("NCCL %s cannot %s (%s); %s", l.version, doing, cause, remedy)
}
