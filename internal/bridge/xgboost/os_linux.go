package xgboost

import "syscall"

// hostRecord is the length of a host's name between workers: HOST_NAME_MAX.
const hostRecord = 64

// workerAttributes end the worker with its bridge. XGBoost's federated client would wait for ever for a new one.
func workerAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
