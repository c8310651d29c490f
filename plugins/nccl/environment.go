package nccl

import (
	"fmt"
	"os"

	"github.com/fedcomm/fedcomm/internal/settings"
)

const (
	// From 2.22 NCCL connects ranks only when a call needs it. A full /dev/shm would
	// then fail a call in the middle of a job, when it is too late to do without NCCL.
	lazyConnections = "NCCL_RUNTIME_CONNECT"
	// Without this, kernels of several communicators can start in different orders on
	// different ranks, and deadlock.
	orderedLaunches = "NCCL_LAUNCH_ORDER_IMPLICIT"
)

// setEnvironment configures NCCL in a plugin process, before it loads. It is not
// for the trainer's process, whose other libraries read the same variables.
func setEnvironment(streams int) {
	if os.Getenv(lazyConnections) == "" {
		_ = os.Setenv(lazyConnections, "0") // only a malformed name fails
	}
	if streams > 1 {
		_ = os.Setenv(orderedLaunches, "1")
	}
}

// checkStreams refuses several streams where they could deadlock.
func (l *library) checkStreams(streams int) error {
	switch {
	case streams == 1:
		return nil
	case l.code < firstWithOrderedLaunches:
		return fmt.Errorf("NCCL %s can deadlock with several streams; install 2.26 or later, or set %s to 1", l.version, settings.NCCLStreams)
	case os.Getenv(orderedLaunches) != "1":
		return fmt.Errorf("NCCL can deadlock with several streams in the trainer's process; start it with %s=1, or set %s to 1", orderedLaunches, settings.NCCLStreams)
	}
	return nil
}
