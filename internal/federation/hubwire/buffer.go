package hubwire

import (
	"google.golang.org/grpc/mem"

	"github.com/fedcomm/fedcomm/internal/sys/bufpool"
)

// Buffer is a frame's body. A link writes it after Post has returned, so pooled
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
	data := bufpool.Bytes.Get(n)
	return Buffer{*data, mem.NewBuffer(data, bufpool.Bytes)}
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
