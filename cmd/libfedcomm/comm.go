package main

// #include "glue.h"
import "C"

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/pluginhost/lookup"
	"github.com/fedcomm/fedcomm/internal/version"
)

type comm struct {
	*communicator.Comm
	device   atomic.Pointer[factory.DeviceComm] // once it is open
	exposure atomic.Value                       // the last that was logged, so that a search logs it once
}

var comms handles[*comm]

// The library's own constructor may run after Go's initialisation, so this waits for the first call.
var findLibrary = sync.OnceFunc(func() { lookup.Library = C.GoString(C.glue_library_path()) })

// goStrings copies a list that ends with NULL.
func goStrings(list **C.char) (texts []string) {
	for ; list != nil && *list != nil; list = (**C.char)(unsafe.Add(unsafe.Pointer(list), unsafe.Sizeof(list))) {
		texts = append(texts, C.GoString(*list))
	}
	return texts
}

//export goConnect
func goConnect(pairs, environment **C.char, result *C.fedcomm_comm, token C.fedcomm_token) C.int {
	if result == nil {
		return status(errNoResult)
	}
	findLibrary()
	settings := map[string]string{}
	for i, pair := range goStrings(pairs) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return status(communicator.Invalidf("settings[%d] has no =; write it as KEY=VALUE", i))
		}
		settings[key] = value
	}
	world, err := factory.New(contextOf(token), factory.WithSettings(settings), factory.WithEnvironment(goStrings(environment)))
	if err == nil {
		*result = comms.add(&comm{Comm: world})
	}
	return status(err)
}

//export goGroup
func goGroup(handle C.fedcomm_comm, name *C.char, ranks *C.int, count C.size_t, result *C.fedcomm_comm, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		if result == nil {
			return errNoResult
		}
		if ranks == nil || count > C.size_t(c.Size()) {
			return communicator.Invalidf("a group lists from 1 to %d ranks, each once", c.Size())
		}
		var members []int
		for _, rank := range unsafe.Slice(ranks, count) {
			members = append(members, int(rank))
		}
		group, err := c.Group(contextOf(token), C.GoString(name), members)
		if err == nil {
			*result = comms.add(&comm{Comm: group})
		}
		return err
	})
}

//export goClose
func goClose(handle C.fedcomm_comm) C.int { return comms.end(handle, (*comm).Close) }

//export goAbort
func goAbort(handle C.fedcomm_comm, reason *C.char) C.int {
	return comms.use(handle, func(c *comm) error {
		var cause error
		if reason != nil {
			cause = errors.New(C.GoString(reason))
		}
		c.Abort(cause)
		return nil
	})
}

//export goRank
func goRank(handle C.fedcomm_comm, result *C.int) C.int {
	return comms.use(handle, func(c *comm) error { return give(result, C.int(c.Rank())) })
}

//export goSize
func goSize(handle C.fedcomm_comm, result *C.int) C.int {
	return comms.use(handle, func(c *comm) error { return give(result, C.int(c.Size())) })
}

//export goInfo
func goInfo(handle C.fedcomm_comm, result **C.char) C.int {
	return comms.use(handle, func(c *comm) error {
		info, descriptions := c.Info(), make([]string, c.Size())
		for rank := range descriptions {
			descriptions[rank] = c.Describe(rank)
		}
		if info.Facts == nil {
			info.Facts = map[string]string{}
		}
		return giveJSON(result, map[string]any{
			"communicator": info.Name, "version": version.String(), "facts": info.Facts,
			"world_ranks": c.Membership().Ranks, "descriptions": descriptions, "isolated": info.Isolated,
		})
	})
}
