package affinity

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func move(core int) (restore func() error, err error) {
	var old, only unix.CPUSet
	only.Set(core)
	err = unix.SchedGetaffinity(0, &old)
	if err == nil {
		err = unix.SchedSetaffinity(0, &only)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot move to core %d (%w); set COMMUNICATOR_DEVICE_CORE to a core that this process may use", core, err)
	}
	return func() error { return unix.SchedSetaffinity(0, &old) }, nil
}
