package main

// #include "glue.h"
import "C"

import (
	"math"
	"time"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/engine"
)

var (
	engines    handles[*engine.Engine]
	operations handles[*engine.Handle]
)

//export goEngineNew
func goEngineNew(handle C.fedcomm_comm, given C.fedcomm_engine_options, result *C.fedcomm_engine, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		if result == nil {
			return errNoResult
		}
		options := engine.Options{FusionThreshold: int(given.fusion_threshold), CacheSize: int(given.cache_size), CycleTime: engine.Off}
		if seconds := float64(given.cycle_time); seconds >= 0 && seconds < 1e9 {
			options.CycleTime = time.Duration(math.Ceil(seconds * float64(time.Second)))
		} else if seconds != engine.Off {
			return communicator.Invalidf("the cycle time is %g seconds; give up to 60, 0 to tune it, or FEDCOMM_OFF", seconds)
		}
		if given.negotiation != 0 {
			other, ok := comms.objects.Load(given.negotiation)
			if !ok {
				return errStale
			}
			options.Negotiation = other.(*comm).Comm
		}
		e, err := engine.New(contextOf(token), c.Comm, options)
		if err == nil {
			*result = engines.add(e)
		}
		return err
	})
}

//export goEngineClose
func goEngineClose(handle C.fedcomm_engine) C.int { return engines.end(handle, (*engine.Engine).Close) }

//export goEngineStats
func goEngineStats(handle C.fedcomm_engine, result **C.char) C.int {
	return engines.use(handle, func(e *engine.Engine) error {
		s := e.Stats()
		return giveJSON(result, map[string]any{
			"cycles": s.Cycles, "cached_cycles": s.CachedCycles, "operations": s.Operations, "calls": s.Calls,
			"fusion_threshold": s.FusionThreshold, "cycle_time": s.CycleTime.Seconds(), "tuning": s.Tuning,
		})
	})
}

//export goStart
func goStart(handle C.fedcomm_engine, name *C.char, given C.glue_call, buffer unsafe.Pointer, result *C.fedcomm_handle) C.int {
	return engines.use(handle, func(e *engine.Engine) error {
		if result == nil {
			return errNoResult
		}
		call, count, err := callOf(given, 0) // none of the engine's kinds has counts
		if err != nil {
			return err
		}
		buf, err := hostBytes(buffer, count, given.element)
		if err == nil {
			*result = operations.add(e.Start(C.GoString(name), call, buf))
		}
		return err
	})
}

//export goJoin
func goJoin(handle C.fedcomm_engine, result *C.fedcomm_handle) C.int {
	return engines.use(handle, func(e *engine.Engine) error {
		if result == nil {
			return errNoResult
		}
		return give(result, operations.add(e.Join()))
	})
}

//export goWait
func goWait(handle C.fedcomm_handle, token C.fedcomm_token) C.int {
	return operations.use(handle, func(h *engine.Handle) error { return h.Wait(contextOf(token)) })
}

//export goPoll
func goPoll(handle C.fedcomm_handle, done *C.int) C.int {
	return operations.use(handle, func(h *engine.Handle) error {
		select {
		case <-h.Done():
			return give(done, 1)
		default:
			return give(done, 0)
		}
	})
}

//export goRelease
func goRelease(handle C.fedcomm_handle) C.int {
	return operations.end(handle, func(*engine.Handle) error { return nil })
}
