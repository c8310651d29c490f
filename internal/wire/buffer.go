package wire

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

// Buffer is a frame's body. gRPC writes it after Send has returned, so pooled
// memory counts its references.
type Buffer struct {
	Bytes []byte
	held  mem.Buffer // nil if the garbage collector owns Bytes
}

// NewBuffer returns n bytes, aligned to 8, that hold anything.
func NewBuffer(n int) Buffer {
	if mem.IsBelowBufferPoolingThreshold(n) {
		return Buffer{Bytes: make([]byte, n, (n+7)&^7)}
	}
	data := buffers.Get(n)
	return Buffer{*data, mem.NewBuffer(data, buffers)}
}

// Concat returns a buffer that holds the parts end to end.
func Concat(parts ...[]byte) Buffer {
	n := 0
	for _, part := range parts {
		n += len(part)
	}
	b := NewBuffer(n)
	rest := b.Bytes
	for _, part := range parts {
		rest = rest[copy(rest, part):]
	}
	return b
}

// Free gives up one reference.
func (b Buffer) Free() {
	if b.held != nil {
		b.held.Free()
	}
}

// pool is gRPC's pool without the zeroing. It has 4 sizes to each doubling, so
// that a chunk with a few bytes added wastes little.
type pool [4 * 24]sync.Pool

var buffers = new(pool)

// class rounds n up to a pooled size.
func class(n int) (index, size int) {
	n = max(n, 8) - 1
	shift := bits.Len(uint(n)) - 3
	return 4*shift + n>>shift&3, (n>>shift + 1) << shift
}

func (p *pool) Get(n int) *[]byte {
	index, size := class(n)
	if index < len(p) {
		if data, ok := p[index].Get().(*[]byte); ok {
			*data = (*data)[:n]
			return data
		}
	}
	return new(make([]byte, n, size))
}

func (p *pool) Put(data *[]byte) {
	if index, size := class(cap(*data)); index < len(p) && size == cap(*data) {
		p[index].Put(data)
	}
}
