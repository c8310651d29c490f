// Package bufpool recycles the buffers of messages.
package bufpool

import (
	"math/bits"
	"sync"
)

// Pool is gRPC's pool without the zeroing. It has 4 sizes to each doubling, so
// that a chunk with a few bytes added wastes little.
type Pool [4 * 24]sync.Pool

// Bytes is the process's pool.
var Bytes = new(Pool)

// class rounds n up to a pooled size.
func class(n int) (index, size int) {
	n = max(n, 8) - 1
	shift := bits.Len(uint(n)) - 3
	return 4*shift + n>>shift&3, (n>>shift + 1) << shift
}

// Get returns n bytes that hold anything.
func (p *Pool) Get(n int) *[]byte {
	index, size := class(n)
	if index < len(p) {
		if data, ok := p[index].Get().(*[]byte); ok {
			*data = (*data)[:n]
			return data
		}
	}
	return new(make([]byte, n, size))
}

// Put takes back a buffer that nothing uses any more.
func (p *Pool) Put(data *[]byte) {
	if index, size := class(cap(*data)); index < len(p) && size == cap(*data) {
		p[index].Put(data)
	}
}
