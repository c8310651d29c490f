// Command libfedcomm is the C library. fedcomm.h documents it; build it with `make lib`.
//
// Each public function is a line of C, which refuses to run in a fork and then
// calls the Go function of the like name.
package main

// #cgo linux LDFLAGS: -ldl
// #include "glue.h"
import "C"

import (
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
)

func main() {}

// status turns err into a code, and leaves its text for the calling thread.
func status(err error) C.int {
	if err == nil {
		return C.FEDCOMM_OK
	}
	e := communicator.AsError(err)
	C.glue_set_error(C.CString(e.Message), C.int(e.Rank))
	switch {
	case errors.Is(err, errCancelled):
		return C.FEDCOMM_CANCELLED
	case errors.Is(err, factory.ErrNotConfigured):
		return C.FEDCOMM_INVALID
	case e.Code > communicator.ErrTampered:
		return C.FEDCOMM_FAILED
	}
	return C.FEDCOMM_FAILED + C.int(e.Code)
}

var errNoResult = communicator.Invalidf("the pointer for the result is NULL; pass the address of a variable")

// give stores a result for the caller.
func give[T any](result *T, value T) error {
	if result == nil {
		return errNoResult
	}
	*result = value
	return nil
}

func giveJSON(result **C.char, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return give(result, C.glue_keep_text(C.CString(string(text))))
}

// handles maps numbers to objects. Unlike a cgo.Handle, a wrong number is an error and not a panic.
type handles[T any] struct{ objects sync.Map }

// lastHandle is shared by all kinds, so that one kind's handle is never valid as another's.
var lastHandle atomic.Uint64

var errStale = communicator.Errorf(communicator.ErrClosed, communicator.NoRank, "this handle is closed, or was never open; make calls before closing it, or open another")

func (h *handles[T]) add(object T) C.uint64_t {
	handle := C.uint64_t(lastHandle.Add(1)) + C.FEDCOMM_UNTIL_SIGINT
	h.objects.Store(handle, object)
	return handle
}

// use calls f with a handle's object, and returns its status.
func (h *handles[T]) use(handle C.uint64_t, f func(T) error) C.int {
	object, ok := h.objects.Load(handle)
	if !ok {
		return status(errStale)
	}
	return status(f(object.(T)))
}

// end is use, but frees the handle first.
func (h *handles[T]) end(handle C.uint64_t, f func(T) error) C.int {
	object, ok := h.objects.LoadAndDelete(handle)
	if !ok {
		return status(errStale)
	}
	return status(f(object.(T)))
}
