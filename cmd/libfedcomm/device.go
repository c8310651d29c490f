package main

// #include "glue.h"
import "C"

import (
	"github.com/fedcomm/fedcomm/adapter"
	_ "github.com/fedcomm/fedcomm/adapter/cuda" // loads the driver only when a device call is made
	"github.com/fedcomm/fedcomm/factory"
)

//export goDeviceOpen
func goDeviceOpen(handle C.fedcomm_comm, ordinal C.int, result **C.char, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		device, err := factory.Device(contextOf(token), c.Comm, int(ordinal))
		if err != nil || result == nil {
			return err
		}
		return giveJSON(result, map[string]any{"ordinal": device.Ordinal, "transport": device.Transport, "reason": device.Reason})
	})
}

//export goDeviceCollective
func goDeviceCollective(handle C.fedcomm_comm, given C.glue_call, buffer, stream C.uintptr_t, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		call, count, err := callOf(given, c.Size())
		if err != nil {
			return err
		}
		if _, err := bytesIn(count, given.element); err != nil {
			return err
		}
		call.Length = int(count)
		ctx := contextOf(token)
		device, err := factory.Device(ctx, c.Comm, factory.DefaultDevice)
		if err != nil {
			return err
		}
		return device.Do(ctx, call, adapter.Pointer(buffer), adapter.Stream(stream))
	})
}
