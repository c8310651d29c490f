package main

// #include "glue.h"
import "C"

import (
	"context"

	"github.com/fedcomm/fedcomm/adapter"
	_ "github.com/fedcomm/fedcomm/adapter/cuda" // loads the driver only when a device call is made
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/gpu"
)

//export goDeviceOpen
func goDeviceOpen(handle C.fedcomm_comm, ordinal C.int, result **C.char, token C.fedcomm_token) C.int {
	return comms.use(handle, func(c *comm) error {
		device, err := c.openDevice(contextOf(token), int(ordinal))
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
		device, err := c.deviceFor(ctx, adapter.Pointer(buffer))
		if err != nil {
			return err
		}
		return device.Do(ctx, call, adapter.Pointer(buffer), adapter.Stream(stream))
	})
}

func (c *comm) openDevice(ctx context.Context, ordinal int) (*factory.DeviceComm, error) {
	device, err := factory.Device(ctx, c.Comm, ordinal)
	if err == nil {
		c.device.Store(device)
	}
	return device, err
}

// deviceFor returns the device communicator. The first call opens it, on the GPU that holds its buffer.
func (c *comm) deviceFor(ctx context.Context, buffer adapter.Pointer) (*factory.DeviceComm, error) {
	device := c.device.Load()
	if device != nil {
		return device, nil
	}
	ordinal, found := gpu.CUDA.Holder(buffer)
	if !found {
		ordinal = factory.DefaultDevice
	}
	return c.openDevice(ctx, ordinal)
}
