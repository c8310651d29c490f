package spin

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

func yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func allowedCores() (cores []int32) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // failing that, there is no choice to make
	for core := int32(0); len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(int(core)) {
			cores = append(cores, core)
		}
	}
	return cores
}

func core() int32 {
	var core int32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	return core
}

// moveTo moves this thread to another of its cores, and leaves it free to move on.
func moveTo(core int32) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, one unix.CPUSet
	if core >= 0 && unix.SchedGetaffinity(0, &allowed) == nil && allowed.IsSet(int(core)) {
		one.Set(int(core))
		_ = unix.SchedSetaffinity(0, &one) // staying is only slower
		_ = unix.SchedSetaffinity(0, &allowed)
	}
}
