package soak

import (
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// usage is what this process and its plugins hold, by name.
type usage map[string]int

// Heaps vary with the moment of collection. Everything else must not grow at all.
var slack = usage{"KiB of live heap": 256, "KiB resident in plugins": 8192}

func ownTemp(t *testing.T) {
	// Not t.TempDir, whose path may be too long for a socket.
	dir, err := os.MkdirTemp("", "soak")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	t.Setenv("TMPDIR", dir)
}

func measure(t *testing.T) usage {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&memory)
	files, err := os.ReadDir(os.TempDir())
	check(t, err)
	u := usage{"KiB of live heap": int(memory.HeapAlloc >> 10), "goroutines": runtime.NumGoroutine(), "temporary files": len(files)}

	processes, err := procfs.AllProcs()
	check(t, err)
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil || stat.PID != os.Getpid() && stat.PPID != os.Getpid() {
			continue
		}
		u["processes"]++
		if stat.PID != os.Getpid() {
			u["KiB resident in plugins"] += stat.ResidentMemory() >> 10
		}
		// A plugin that is just ending has neither.
		descriptors, _ := process.FileDescriptorsLen()
		mappings, _ := process.ProcMaps()
		u["descriptors"] += descriptors
		for _, mapping := range mappings {
			if mapping.Perms.Shared {
				u["shared mappings"]++
			}
		}
	}
	return u
}

// mustNotGrow gives goroutines and sockets that are on their way out some time to go.
func (before usage) mustNotGrow(t *testing.T) {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		after, grown := measure(t), ""
		for name, amount := range after {
			if amount > before[name]+slack[name] {
				grown = name
			}
		}
		if grown == "" {
			t.Logf("\nbefore %v\nafter  %v", before, after)
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the %s grew:\nbefore %v\nafter  %v", grown, before, after)
		}
	}
}
