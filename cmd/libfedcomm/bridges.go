package main

// #include "bridges.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"unsafe"

	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/bridge/lightgbm"
)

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
func goLightGBMAttach(handle C.fedcomm_comm, text *C.char, result *C.uint64_t, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		var plan lightgbm.Plan
		if err := json.Unmarshal([]byte(C.GoString(text)), &plan); err != nil {
			return err
		}
		exposure := plan.Exposure(c.Comm)
		before := c.exposure.Swap(exposure)
		if before != exposure {
			c.Options().Logger.Info(exposure)
			if err := plan.RecordConsent(c.Comm); err != nil {
				return err
			}
		}
		return give(result, networks.add(&network{Network: lightgbm.New(c.Comm, plan), ctx: contextOf(token)}))
	})
}

//export goLightGBMSetLeaves
func goLightGBMSetLeaves(handle C.uint64_t, values *C.double, count C.size_t) C.int {
	return networks.use(handle, func(n *network) error {
		n.SetLeaves(unsafe.Slice((*float64)(values), count))
		return nil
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
		return binning.Synthesise(contextOf(token), c.Comm, split(values, rows), split(standIns, total), int(bins))
	})
}

var censuses handles[*binning.Finder]

//export goCensusNew
func goCensusNew(handle C.fedcomm_comm, columns C.size_t, total C.int64_t, bins C.int, result *C.uint64_t) C.int {
	return comms.use(handle, func(c *comm) error {
		return give(result, censuses.add(binning.NewFinder(c.Comm, int(columns), int64(total), int(bins))))
	})
}

//export goCensusCount
func goCensusCount(handle C.uint64_t, values *C.float, starts *C.int64_t, columns C.size_t) C.int {
	bounds := unsafe.Slice(starts, columns+1)
	all := unsafe.Slice((*float32)(values), bounds[columns])
	parts := make([][]float32, columns)
	for i := range parts {
		parts[i] = all[bounds[i]:bounds[i+1]]
	}
	return censuses.use(handle, func(c *binning.Finder) error {
		c.Count(parts)
		return nil
	})
}

//export goCensusSum
func goCensusSum(handle C.uint64_t, again *C.int, token C.fedcomm_token) C.int {
	return censuses.use(handle, func(c *binning.Finder) error {
		more, err := c.Sum(contextOf(token))
		*again = 0
		if more {
			*again = 1
		}
		return err
	})
}

//export goCensusEdges
func goCensusEdges(handle C.uint64_t, column C.size_t, edges *C.float, count *C.size_t) C.int {
	return censuses.use(handle, func(c *binning.Finder) error {
		copied := copy(unsafe.Slice((*float32)(edges), *count), c.Edges(int(column)))
		return give(count, C.size_t(copied))
	})
}

//export goCensusClose
func goCensusClose(handle C.uint64_t) C.int {
	return censuses.end(handle, func(*binning.Finder) error { return nil })
}
