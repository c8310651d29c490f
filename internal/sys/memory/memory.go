// Package memory says how much more memory this process can take. Go cannot recover
// from running out, so large jobs ask first.
package memory

import (
	"fmt"
	"math"
	"runtime"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

// slack is taken to be there, so that small jobs need not ask.
const slack = 16 << 20

// Free returns the least that the machine, the container and the process's limits leave.
// Where the system does not say, there is no limit.
func Free() int64 {
	const unlimited = math.MaxInt64 / 2
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return unlimited
	}
	self, err := fs.Self()
	if err != nil {
		return unlimited
	}
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	used, _ := self.NewStatus() // if it cannot be read, nothing counts as used
	free := int64(unlimited)
	leave := func(limit, taken, reusable uint64) {
		free = min(free, int64(min(limit, unlimited))-int64(taken)+int64(reusable))
	}
	if machine, err := fs.Meminfo(); err == nil && machine.MemAvailableBytes != nil && machine.SwapFreeBytes != nil {
		leave(*machine.MemAvailableBytes+*machine.SwapFreeBytes, 0, heap.HeapIdle-heap.HeapReleased)
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		leave(limit, used.RssAnon, heap.HeapIdle-heap.HeapReleased)
	}
	if limits, err := self.Limits(); err == nil {
		// Go maps its heap 64 MiB at a time, and each new thread maps a stack and may map an arena of the C library.
		const mapping = 64 << 20
		leave(limits.AddressSpace, used.VmSize+4*mapping, heap.HeapIdle)
		leave(limits.DataSize, used.VmData+mapping, heap.HeapIdle)
	}
	return max(free, slack)
}

// Check returns an error with both amounts if that many more bytes are not free.
func Check(bytes int64) error {
	if bytes <= slack || bytes <= Free() {
		return nil
	}
	runtime.GC()
	free := Free()
	if bytes <= free {
		return nil
	}
	return fmt.Errorf("needs about %s more memory, and %s is free", Size(bytes), Size(free))
}

// Size spells an amount for people.
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
