//go:build mpi

package mpi

/*
#include <unistd.h>
#include "library.h"
*/
import "C"

import (
	"math"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
)

// Everything here that reaches MPI runs under the backend's lock.

func check(code C.int) error {
	if code == C.MPI_SUCCESS {
		return nil
	}
	var text [C.MPI_MAX_ERROR_STRING]C.char
	var length C.int
	C.MPI_Error_string(code, &text[0], &length)
	return communicator.Errorf(communicator.ErrFailed, communicator.NoRank, "MPI failed with %q; see the launcher's output, then start the job again", C.GoStringN(&text[0], length))
}

func start() (rank, size int, err error) {
	var r, s, serialized C.int
	err = check(C.lib_start(&r, &s, &serialized))
	if err == nil && serialized == 0 {
		err = communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank, "%s lacks MPI_THREAD_SERIALIZED; build the plugin with an MPI that has it", version())
	}
	return int(r), int(s), err
}

// gatherByte returns every rank's byte.
func gatherByte(mine byte, rank, size int) ([]byte, error) {
	all := make([]byte, size)
	all[rank] = mine
	return all, check(C.lib_allgather(address(all), 1, 1))
}

// place gives this rank's place among those of its host.
func place() (rank, size int, err error) {
	var r, s C.int
	err = check(C.lib_place(&r, &s))
	return int(r), int(s), err
}

func finish() error { return check(C.lib_finish()) }

// version gives the library's name and number, such as "Open MPI v5.0.11".
func version() string {
	var text [C.MPI_MAX_LIBRARY_VERSION_STRING]C.char
	var length C.int
	C.MPI_Get_library_version(&text[0], &length)
	line, _, _ := strings.Cut(strings.ReplaceAll(C.GoString(&text[0]), ",", "\n"), "\n")
	return strings.Join(strings.Fields(line), " ")
}

// nap sleeps for less than Go's timers can.
func nap(d time.Duration) { C.usleep(C.useconds_t(d.Microseconds() + 1)) }

// operation is a non-blocking MPI call. Its bytes are C's, since MPI keeps them.
// Free one only when it is done.
type operation struct{ p *C.pending }

func newOperation(length int) operation { return operation{C.lib_new(C.int(length))} }

// nextNote starts to receive a note, if one has come.
func nextNote() (o operation, found bool, err error) {
	var p *C.pending
	err = check(C.lib_receive(&p))
	return operation{p}, p != nil, err
}

func (o operation) bytes() []byte              { return unsafe.Slice((*byte)(o.p.data), o.p.length) }
func (o operation) peer() int                  { return int(o.p.peer) }
func (o operation) free()                      { C.lib_free(o.p) }
func (o operation) send(peer int) error        { return check(C.lib_send(o.p, C.int(peer))) }
func (o operation) startAnd() error            { return check(C.lib_start_and(o.p)) }
func (o operation) startGather(each int) error { return check(C.lib_start_gather(o.p, C.int(each))) }

func (o operation) done() (bool, error) {
	err := check(C.lib_test(o.p))
	return o.p.done != 0, err
}

// combine is the kernel of the running reduction, if it is not MPI's own.
var combine func(dst, a, b []byte)

//export fedcommCombine
func fedcommCombine(in, inout unsafe.Pointer, length C.int) {
	dst := unsafe.Slice((*byte)(inout), length)
	combine(dst, unsafe.Slice((*byte)(in), length), dst)
}

// element chooses MPI's type, and whether MPI reduces it. It does only wide sums.
// It has no 16-bit floats, its min and max may drop a NaN, and the vector code of
// some releases saturates narrow sums.
func element(call *communicator.Call) (kind, native C.int) {
	switch {
	case call.Operator != communicator.Sum || call.Type.Size() < 4:
		return C.int(call.Type.Size()), 0
	case call.Type == communicator.Float32:
		return C.FLOAT32, 1
	case call.Type == communicator.Float64:
		return C.FLOAT64, 1
	}
	return C.int(call.Type.Size()), 1 // unsigned, so that overflow wraps
}

// collective makes MPI's blocking calls. A chunk's counts always fit a C int.
type collective struct {
	rank           int
	counts, starts []C.int
	packed         []byte
}

func address(data []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(data)) }

func (c *collective) run(call *communicator.Call, blocks [][]byte) error {
	kind, native := element(call)
	size := call.Type.Size()
	combine = call.Operator.Kernel(call.Type)
	if call.Length == 0 {
		return nil
	}
	switch count := C.int(len(blocks[0]) / size); call.Kind {
	case communicator.KindAllreduce:
		return check(C.lib_allreduce(address(blocks[0]), count, kind, native))
	case communicator.KindBroadcast:
		return check(C.lib_broadcast(address(blocks[0]), count, kind, C.int(call.Root)))
	default:
	}

	// All ranks must choose one MPI call, wherever each one's blocks lie. Only a call of
	// several chunks has gaps between them, and only an allgatherv can step over those.
	whole := algorithms.Size(blocks) == call.Length*size
	plain := whole && call.Kind == communicator.KindAllgather
	data, inPlace := c.locate(blocks, size, !plain && !call.Kind.Reduces())
	if !inPlace {
		data = c.makeRoom(size)
	}
	for rank, block := range blocks {
		if !inPlace && call.Input(c.rank, rank) {
			copy(data[int(c.starts[rank])*size:], block)
		}
	}
	var code C.int
	switch {
	case call.Kind == communicator.KindReduceScatter:
		code = C.lib_reduce_scatter(address(data), &c.counts[0], kind, native)
		copy(blocks[c.rank], data)
		return check(code)
	case plain:
		code = C.lib_allgather(address(data), c.counts[0], kind)
	default:
		code = C.lib_allgatherv(address(data), &c.counts[0], &c.starts[0], kind)
	}
	for rank, block := range blocks {
		if !inPlace && rank != c.rank {
			copy(block, data[int(c.starts[rank])*size:])
		}
	}
	return check(code)
}

// locate describes the blocks as parts of one stretch of memory, if they lie in
// order, back to back or with gaps that a C int can count.
func (c *collective) locate(blocks [][]byte, size int, gaps bool) (data []byte, ok bool) {
	c.counts, c.starts, ok = c.counts[:0], c.starts[:0], true
	var first unsafe.Pointer
	end := 0
	for _, block := range blocks {
		if end == 0 {
			first = address(block)
		}
		start := end
		if len(block) > 0 {
			start = int(uintptr(address(block)) - uintptr(first))
		}
		ok = ok && (start == end || gaps && start > end && start%size == 0 && start/size < math.MaxInt32-chunkSize)
		c.counts, c.starts = append(c.counts, C.int(len(block)/size)), append(c.starts, C.int(start/size))
		end = start + len(block)
	}
	if !ok {
		return nil, false
	}
	return unsafe.Slice((*byte)(first), end), true
}

// makeRoom returns other memory for the blocks, back to back.
func (c *collective) makeRoom(size int) []byte {
	total := 0
	for rank, count := range c.counts {
		c.starts[rank] = C.int(total)
		total += int(count)
	}
	c.packed = slices.Grow(c.packed[:0], total*size)
	return c.packed[:total*size]
}
