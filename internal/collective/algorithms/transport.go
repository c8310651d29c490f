// Package algorithms turns collectives into steps between pairs of ranks. It
// knows nothing of what carries them.
//
// All calls open with one pattern of steps, which depends only on the group's
// size and hosts: ranks hand up to a core whose size is a power of two, the core
// exchanges across each of its dimensions, and the results are handed down.
// Each step of a call's first chunk carries the call's header. So ranks that
// disagree still meet, and no rank finishes unless all headers were equal.
//
// Costs are given for n ranks in the core and a chunk of B bytes, in steps and
// in the bytes that the busiest rank sends.
package algorithms

import (
	"fmt"

	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// None stands for the peer of a step that only sends or only receives.
const None = -1

// Header describes a call. It is equal on ranks that agree.
type Header = [32]byte

// Step sends to one rank while it receives from one. What a step sends, the
// peer receives in one step too, though it may cut the bytes into other slices.
type Step struct {
	To, From int // ranks in the group, or None
	Out, In  [][]byte
	// Header, if set, is sent ahead of Out and must arrive ahead of In.
	Header *Header
	// Combine, if set, folds what arrives into In, where it would have replaced it.
	Combine reduce.Func
}

// Transport carries steps, in order between each pair of ranks.
type Transport interface {
	// Exchange returns once Out may change and In is filled. If another header
	// arrives it returns a [*Disagreement], without waiting for the bytes after it.
	Exchange(step *Step) error
}

// Disagreement reports a peer that is making another call.
type Disagreement struct {
	Peer   int
	Header Header
}

func (d *Disagreement) Error() string { return fmt.Sprintf("rank %d makes another call", d.Peer) }

// Cursor walks through the bytes of some slices. It is for transports.
type Cursor struct {
	parts [][]byte // none is empty
	next  int
	left  int
}

// Reset starts at the header, if there is one, and goes on with parts.
func (c *Cursor) Reset(header *Header, parts ...[]byte) {
	c.parts, c.next, c.left = c.parts[:0], 0, 0
	if header != nil {
		c.parts, c.left = append(c.parts, header[:]), len(header)
	}
	for _, part := range parts {
		if len(part) > 0 {
			c.parts = append(c.parts, part)
			c.left += len(part)
		}
	}
}

// Len is the number of bytes left.
func (c *Cursor) Len() int { return c.left }

// Rest returns the bytes left, in slices that are not empty.
func (c *Cursor) Rest() [][]byte { return c.parts[c.next:] }

// Take passes over up to n bytes that lie together, and returns them. Len must not be 0.
func (c *Cursor) Take(n int) []byte {
	part := c.parts[c.next]
	if n < len(part) {
		part, c.parts[c.next] = part[:n], part[n:]
	} else {
		c.parts[c.next] = nil
		c.next++
	}
	c.left -= len(part)
	return part
}

// Skip passes over n bytes.
func (c *Cursor) Skip(n int) {
	for n > 0 {
		n -= len(c.Take(n))
	}
}

// Read fills p with the next bytes.
func (c *Cursor) Read(p []byte) {
	for len(p) > 0 {
		p = p[copy(p, c.Take(len(p))):]
	}
}

// Write replaces the next bytes by p, or combines p's whole elements into them.
func (c *Cursor) Write(p []byte, combine reduce.Func) {
	for len(p) > 0 {
		part := c.Take(len(p))
		if combine == nil {
			copy(part, p)
		} else {
			combine(part, part, p[:len(part)])
		}
		p = p[len(part):]
	}
}

// Size is the number of bytes in parts.
func Size(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}
