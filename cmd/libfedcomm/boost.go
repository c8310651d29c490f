package main

// #include "boost.h"
import "C"

import (
	"encoding/json"
	"errors"
	"time"
	"unsafe"

	"github.com/fedcomm/fedcomm/cmd/internal/boosting"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/sitecheck"
)

var (
	models handles[*model.Model]
	tasks  handles[*boosting.Task]
)

// refusal gives the trainer's own errors the code for bad input.
func refusal(err error) error {
	if _, coded := errors.AsType[*communicator.Error](err); coded || err == nil {
		return err
	}
	return communicator.Invalidf("%v", err)
}

//export goBoostModelOpen
func goBoostModelOpen(file unsafe.Pointer, bytes C.size_t, result *C.uint64_t, about **C.char) C.int {
	m, err := model.Decode(unsafe.Slice((*byte)(file), bytes))
	if err != nil {
		return status(refusal(err))
	}
	*result = models.add(m)
	return status(giveJSON(about, boosting.About(m)))
}

//export goBoostModelClose
func goBoostModelClose(handle C.uint64_t) C.int {
	return models.end(handle, func(*model.Model) error { return nil })
}

//export goBoostNew
func goBoostNew(text *C.char, modelHandle C.uint64_t, result *C.uint64_t) C.int {
	create := func(m *model.Model) error {
		var request boosting.Request
		if err := json.Unmarshal([]byte(C.GoString(text)), &request); err != nil {
			return refusal(err)
		}
		*result = tasks.add(boosting.New(request, m))
		return nil
	}
	if modelHandle == 0 {
		return status(create(nil))
	}
	return models.use(modelHandle, create)
}

//export goBoostAdd
func goBoostAdd(handle C.uint64_t, text *C.char, values *C.double, rows C.size_t) C.int {
	return tasks.use(handle, func(t *boosting.Task) error {
		column := boosting.Column{Values: unsafe.Slice((*float64)(values), rows)}
		if err := json.Unmarshal([]byte(C.GoString(text)), &column); err != nil {
			return err
		}
		t.Add(column)
		return nil
	})
}

//export goBoostStart
func goBoostStart(handle C.uint64_t, commHandle C.fedcomm_comm, predictions *C.double, count C.size_t) C.int {
	object, ok := tasks.objects.Load(handle)
	if !ok {
		return status(errStale)
	}
	t := object.(*boosting.Task)
	if commHandle == 0 {
		t.Apply(unsafe.Slice((*float64)(predictions), count))
		return C.FEDCOMM_OK
	}
	return comms.use(commHandle, func(c *comm) error {
		t.Start(c.Comm)
		return nil
	})
}

//export goBoostWait
func goBoostWait(handle C.uint64_t, result **C.char) C.int {
	return tasks.use(handle, func(t *boosting.Task) error {
		news, err := t.Wait(100 * time.Millisecond)
		if err != nil {
			return refusal(err)
		}
		return giveJSON(result, news)
	})
}

//export goBoostClose
func goBoostClose(handle C.uint64_t) C.int {
	return tasks.end(handle, func(t *boosting.Task) error {
		t.Close()
		return nil
	})
}

//export goBoostStandardised
func goBoostStandardised(moments unsafe.Pointer, columns C.size_t, result *C.int64_t) C.int {
	marks := unsafe.Slice(result, columns)
	for i, m := range unsafe.Slice((*sitecheck.Moments)(moments), columns) {
		marks[i] = C.int64_t(exactmath.Bit(m.Standardised()))
	}
	return status(nil)
}
