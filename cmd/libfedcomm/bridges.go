package main

// #include "bridges.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"unsafe"

	"github.com/fedcomm/fedcomm/internal/bridge/lightgbm"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost"
	"github.com/fedcomm/fedcomm/internal/trainer"
)

var bridges handles[*xgboost.Bridge]

//export goXGBoostStart
func goXGBoostStart(handle C.fedcomm_comm, given *C.char, result *C.uint64_t, arguments **C.char, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		options := xgboost.Options{Output: os.Stdout}
		if err := json.Unmarshal([]byte(C.GoString(given)), &options); err != nil {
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

type network struct {
	*lightgbm.Network
	ctx   context.Context
	first error // LightGBM keeps only its text
}

func (n *network) note(err error) error {
	n.first = cmp.Or(n.first, err)
	return err
}

var networks handles[*network]

//export goLightGBMAttach
func goLightGBMAttach(handle C.fedcomm_comm, result *C.uint64_t, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		return give(result, networks.add(&network{Network: lightgbm.New(c.Comm), ctx: contextOf(token)}))
	})
}

//export goLightGBMDetach
func goLightGBMDetach(handle C.uint64_t) C.int {
	return networks.end(handle, func(n *network) error { return n.first })
}

func bytesAt(p unsafe.Pointer, n C.int32_t) []byte { return unsafe.Slice((*byte)(p), n) }

func blocksAt(starts, lengths *C.int32_t, ranks C.int) lightgbm.Blocks {
	return lightgbm.Blocks{Starts: unsafe.Slice((*int32)(starts), ranks), Lengths: unsafe.Slice((*int32)(lengths), ranks)}
}

//export goLightGBMAllgather
func goLightGBMAllgather(handle C.uint64_t, in unsafe.Pointer, inSize C.int32_t, out unsafe.Pointer, outSize C.int32_t, starts, lengths *C.int32_t, ranks C.int) C.int {
	return networks.use(handle, func(n *network) error {
		return n.note(n.Allgather(n.ctx, bytesAt(in, inSize), bytesAt(out, outSize), blocksAt(starts, lengths, ranks)))
	})
}

//export goLightGBMReduceScatter
func goLightGBMReduceScatter(handle C.uint64_t, in unsafe.Pointer, inSize C.int32_t, out unsafe.Pointer, outSize C.int32_t, starts, lengths *C.int32_t, ranks C.int, fold C.glue_reducer, typeSize C.int) C.int {
	reducer := lightgbm.Reducer{Address: uintptr(unsafe.Pointer(fold)), TypeSize: int(typeSize), Fold: func(src, dst []byte) {
		C.glue_fold(fold, unsafe.Pointer(&src[0]), unsafe.Pointer(&dst[0]), typeSize, C.int32_t(len(dst)))
	}}
	return networks.use(handle, func(n *network) error {
		return n.note(n.ReduceScatter(n.ctx, bytesAt(in, inSize), bytesAt(out, outSize), blocksAt(starts, lengths, ranks), reducer))
	})
}

//export goStandIns
func goStandIns(handle C.fedcomm_comm, values *C.float, columns, rows, total C.size_t, bins C.int, standIns *C.float, token C.fedcomm_token) C.int {
	split := func(p *C.float, length C.size_t) (parts [][]float32) {
		all := unsafe.Slice((*float32)(p), columns*length)
		for i := range columns {
			parts = append(parts, all[i*length:][:length])
		}
		return parts
	}
	return comms.use(handle, func(c *comm) error {
		return trainer.StandIns(contextOf(token), c.Comm, split(values, rows), split(standIns, total), int(bins))
	})
}
