//go:build !linux

package spin

import "runtime"

func yield() { runtime.Gosched() }

// Only Linux lets a thread choose its core.
func allowedCores() []int32 { return nil }
func core() int32           { return 0 }
func moveTo(int32)          {}
