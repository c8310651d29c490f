package main

// #include "glue.h"
// #include "xgboost_hook.h"
import "C"

import (
	"encoding/json"
	"os"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost"
)

func xgboostOptions(given *C.char) (xgboost.Options, error) {
	options := xgboost.Options{Output: os.Stdout, FromPython: true}
	err := json.Unmarshal([]byte(C.GoString(given)), &options)
	return options, err
}

//export goXGBoostRoute
func goXGBoostRoute(handle C.fedcomm_comm, given *C.char, result **C.char, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		options, err := xgboostOptions(given)
		if err != nil {
			return err
		}
		route, err := xgboost.ChooseRoute(contextOf(token), c.Comm, options)
		if err != nil {
			return err
		}
		return giveJSON(result, route)
	})
}

//export goXGBoostHookFailed
func goXGBoostHookFailed(reason *C.char) C.int {
	return status(communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank, "%s", C.GoString(reason)))
}

//export goXGBoostPair
func goXGBoostPair(result *C.fedcomm_comm) C.int {
	pair := unsafe.Slice(result, 2)
	for rank, c := range commtest.Memory(len(pair)) {
		pair[rank] = comms.add(&comm{Comm: c})
	}
	return C.FEDCOMM_OK
}

type directRoute struct {
	*xgboost.Rules
	comm *communicator.Comm
}

var directRoutes handles[directRoute]

//export goXGBoostRulesNew
func goXGBoostRulesNew(handle C.fedcomm_comm, version *C.char, result *C.uint64_t) C.int {
	return comms.use(handle, func(c *comm) error {
		return give(result, directRoutes.add(directRoute{xgboost.NewRules(c.Comm, C.GoString(version)), c.Comm}))
	})
}

//export goXGBoostRulesClose
func goXGBoostRulesClose(handle C.uint64_t) C.int {
	return directRoutes.end(handle, func(directRoute) error { return nil })
}

//export goXGBoostTrain
func goXGBoostTrain(handle C.uint64_t, bins, firstBins C.size_t) C.int {
	return directRoutes.use(handle, func(d directRoute) error {
		d.Train(xgboost.Layout{Bins: int(bins), FirstBins: int(firstBins)})
		return nil
	})
}

//export goXGBoostEnter
func goXGBoostEnter(handle C.uint64_t, phase C.int, rank, size *C.int, token C.fedcomm_token) C.int {
	return directRoutes.use(handle, func(d directRoute) error {
		toldRank, toldSize := d.Enter(contextOf(token), xgboost.Phase(phase))
		*rank, *size = C.int(toldRank), C.int(toldSize)
		return nil
	})
}

//export goXGBoostLeave
func goXGBoostLeave(handle C.uint64_t) C.int { return directRoutes.use(handle, directRoute.Leave) }

//export goXGBoostAnswer
func goXGBoostAnswer(handle C.uint64_t, given C.hook_call) C.int {
	return directRoutes.use(handle, func(d directRoute) error {
		buf := unsafe.Slice((*byte)(given.data), given.bytes)
		if given.is_broadcast != 0 {
			return d.Answer(communicator.Call{Kind: communicator.KindBroadcast, Type: communicator.Uint8, Root: int(given.root)}, buf)
		}
		call, err := xgboost.Reduction(d.comm, uint32(given.element), uint32(given.op))
		if err != nil {
			return err
		}
		return d.Answer(call, buf)
	})
}

var bridges handles[*xgboost.Bridge]

//export goXGBoostStart
func goXGBoostStart(handle C.fedcomm_comm, given *C.char, result *C.uint64_t, arguments **C.char, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		options, err := xgboostOptions(given)
		if err != nil {
			return err
		}
		b, err := xgboost.Start(contextOf(token), c.Comm, options)
		if err != nil {
			return err
		}
		*result = bridges.add(b)
		return giveJSON(arguments, b.Arguments(b.Route()))
	})
}

//export goXGBoostFail
func goXGBoostFail(handle C.uint64_t, reason *C.char, inCall C.int) C.int {
	return bridges.use(handle, func(b *xgboost.Bridge) error { return b.Fail(C.GoString(reason), inCall != 0) })
}

//export goXGBoostClose
func goXGBoostClose(handle C.uint64_t) C.int { return bridges.end(handle, (*xgboost.Bridge).Close) }
