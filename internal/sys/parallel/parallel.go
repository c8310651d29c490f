// Package parallel shares numbered tasks among threads.
package parallel

import (
	"sync"
	"sync/atomic"
)

// For runs task(worker, i) for each i below n, on workers numbered below threads.
func For(threads, n int, task func(worker, i int)) {
	var next atomic.Int64
	run := func(worker int) {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			task(worker, i)
		}
	}
	var others sync.WaitGroup
	for worker := 1; worker < min(threads, n); worker++ {
		others.Go(func() { run(worker) })
	}
	run(0)
	others.Wait()
}
