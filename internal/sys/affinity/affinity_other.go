//go:build !linux

package affinity

import "errors"

func move(int) (restore func() error, err error) {
	return nil, errors.New("only Linux can move a thread to a core; remove COMMUNICATOR_DEVICE_CORE")
}
