//go:build !linux

package xgboost

import "syscall"

// hostRecord is the length of a host's name between workers, where the system has no HOST_NAME_MAX.
const hostRecord = 256

func workerAttributes() *syscall.SysProcAttr { return nil }
