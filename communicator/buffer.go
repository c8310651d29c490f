package communicator

import (
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Buffer is memory that calls use without copying it to the plugin.
type Buffer[T Element] struct {
	slice []T
	free  func() error
}

// Alloc returns n zeroed elements that are shared with the plugin, or ordinary
// memory where there is no sharing. Calls on any group of c's world may use any
// part of them. Allocating is slow, so keep a Buffer for many calls.
func Alloc[T Element](c *Comm, n int) (*Buffer[T], error) {
	size := TypeOf[T]().Size()
	if n < 0 || n > maxBytes/size {
		return nil, Errorf(ErrInvalid, NoRank, "cannot allocate %d elements; ask for 0 to %d", n, maxBytes/size)
	}
	if allocator, ok := c.world.backend.(Allocator); ok && n > 0 {
		if memory, free, err := allocator.Alloc(n * size); err != nil {
			return nil, err
		} else if memory != nil {
			return &Buffer[T]{slice: reduce.Elements[T](memory), free: free}, nil
		}
	}
	return &Buffer[T]{slice: make([]T, n)}, nil
}

// Slice returns the elements. They are valid until Free, even after Close.
func (b *Buffer[T]) Slice() []T { return b.slice }

// Free gives the memory back. Using the slice afterwards crashes the program.
func (b *Buffer[T]) Free() error {
	free := b.free
	b.slice, b.free = nil, nil
	if free == nil {
		return nil
	}
	return free()
}

// Allocator is a [Backend] that has memory which it can use without copying.
type Allocator interface {
	// Alloc returns n zeroed bytes that start a page, or nil if it has no such memory.
	// They stay valid until free is called, even if the backend closes first.
	Alloc(n int) (memory []byte, free func() error, err error)
}
