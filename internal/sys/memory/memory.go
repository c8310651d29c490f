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
		leave(limits.AddressSpace, used.VmSize, heap.HeapIdle)
		leave(limits.DataSize, used.VmData, heap.HeapIdle)
	}
	return max(free, 1)
}

// Check returns an error with both amounts if that many more bytes are not free.
func Check(bytes int64) error {
	const slack = 16 << 20 // small jobs need not ask
	if bytes < slack || bytes <= Free() {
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
