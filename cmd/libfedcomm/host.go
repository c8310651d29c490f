package main

// #include "glue.h"
import "C"

import (
	"math"
	"runtime"
	"sync"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
)

// mostElements keeps a count's bytes, and the sum of all ranks' counts, within an int.
const mostElements = 1 << 40

// bytesIn returns the size of count elements.
func bytesIn(count C.size_t, element C.int) (int, error) {
	if element < 0 || element > math.MaxUint8 || communicator.Type(element).Size() == 0 {
		return 0, communicator.Invalidf("there is no type %d; use a fedcomm_type", element)
	}
	if count > mostElements {
		return 0, communicator.Invalidf("%d elements are past the limit of 1 TiB a call; check the count", count)
	}
	return int(count) * communicator.Type(element).Size(), nil
}

func hostBytes(buffer unsafe.Pointer, count C.size_t, element C.int) ([]byte, error) {
	n, err := bytesIn(count, element)
	switch {
	case err != nil || n == 0:
		return nil, err
	case buffer == nil:
		return nil, communicator.Invalidf("the buffer is NULL; pass one of %d elements", count)
	case uintptr(buffer)%uintptr(communicator.Type(element).Size()) != 0:
		return nil, communicator.Invalidf("the buffer is not aligned for %v; pass an aligned copy", communicator.Type(element))
	}
	return unsafe.Slice((*byte)(buffer), n), nil
}

// callOf converts a collective's arguments, and returns the number of elements in its buffer.
func callOf(given C.glue_call, size int) (call communicator.Call, count C.size_t, err error) {
	call = communicator.Call{Kind: communicator.Kind(given.kind), Type: communicator.Type(given.element), Operator: communicator.Operator(given.op), Root: int(given.root)}
	if C.int(call.Operator) != given.op {
		return call, 0, communicator.Invalidf("there is no operator %d; use a fedcomm_operator", given.op)
	}
	if call.Kind != communicator.KindReduceScatter && call.Kind != communicator.KindAllgatherv {
		return call, given.count, nil
	}
	if given.counts == nil {
		return call, 0, communicator.Invalidf("counts is NULL; pass one count for each of the %d ranks", size)
	}
	call.Counts = make([]int, size)
	for rank, n := range unsafe.Slice(given.counts, size) {
		if _, err := bytesIn(n, given.element); err != nil {
			return call, 0, err
		}
		call.Counts[rank] = int(n)
		count += n
	}
	return call, count, nil
}

//export goCollective
func goCollective(handle C.fedcomm_comm, given C.glue_call, buffer unsafe.Pointer, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		call, count, err := callOf(given, c.Size())
		if err != nil {
			return err
		}
		buf, err := hostBytes(buffer, count, given.element)
		if err != nil {
			return err
		}
		return c.Do(contextOf(token), call, buf)
	})
}

//export goSend
func goSend(handle C.fedcomm_comm, buffer unsafe.Pointer, count C.size_t, element, peer, tag C.int, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		buf, err := hostBytes(buffer, count, element)
		if err != nil {
			return err
		}
		return communicator.Send(contextOf(token), c.Comm, buf, int(peer), int(tag))
	})
}

//export goReceive
func goReceive(handle C.fedcomm_comm, buffer unsafe.Pointer, count C.size_t, element, peer, tag C.int, received *C.size_t, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		buf, err := hostBytes(buffer, count, element)
		if err != nil {
			return err
		}
		if received == nil {
			return errNoResult
		}
		n, err := communicator.Receive(contextOf(token), c.Comm, buf, int(peer), int(tag))
		if err != nil {
			return err
		}
		return c.giveCount(received, n, communicator.Type(element), int(peer))
	})
}

// giveCount reports a message's bytes in elements.
func (c *comm) giveCount(received *C.size_t, bytes int, t communicator.Type, peer int) error {
	if bytes%t.Size() != 0 {
		return communicator.Errorf(communicator.ErrMismatch, c.Membership().Ranks[peer],
			"%s sent %d bytes, which are not a whole number of %v; receive the type that was sent", c.Describe(peer), bytes, t)
	}
	return give(received, C.size_t(bytes/t.Size()))
}

type allocation struct {
	buffer *communicator.Buffer[uint64]
	pin    runtime.Pinner // the memory is Go's where no plugin shares it
}

var allocations sync.Map // by address

//export goAlloc
func goAlloc(handle C.fedcomm_comm, bytes C.size_t, result *C.uintptr_t) C.int {
	return comms.use(handle, func(c *comm) (err error) {
		if result == nil {
			return errNoResult
		}
		var a allocation
		a.buffer, err = communicator.Alloc[uint64](c.Comm, int(bytes/8+1))
		if err != nil {
			return err
		}
		first := &a.buffer.Slice()[0]
		a.pin.Pin(first)
		*result = C.uintptr_t(uintptr(unsafe.Pointer(first)))
		allocations.Store(*result, &a)
		return nil
	})
}

//export goFree
func goFree(address C.uintptr_t) C.int {
	found, ok := allocations.LoadAndDelete(address)
	if !ok {
		return status(communicator.Invalidf("this memory is not from fedcomm_alloc, or is freed already; free each allocation once"))
	}
	a := found.(*allocation)
	a.pin.Unpin()
	return status(a.buffer.Free())
}
