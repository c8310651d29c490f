package communicator

import (
	"encoding/binary"
	"fmt"
)

// Kind is a collective operation. The values travel on the wire.
type Kind uint8

// The collective operations.
const (
	KindBarrier Kind = iota + 1
	KindAllreduce
	KindBroadcast
	KindReduceScatter
	KindAllgather
	KindAllgatherv
)

func (k Kind) String() string {
	if k < KindBarrier || k > KindAllgatherv {
		return fmt.Sprintf("kind(%d)", uint8(k))
	}
	return [...]string{"barrier", "allreduce", "broadcast", "reduce-scatter", "allgather", "allgatherv"}[k-1]
}

// Reduces reports whether the operation takes an [Operator].
func (k Kind) Reduces() bool { return k == KindAllreduce || k == KindReduceScatter }

// PerRank reports whether the operation's buffer has one block for each rank.
func (k Kind) PerRank() bool { return k >= KindReduceScatter }

// Call describes one collective. Ranks in it are counted within the group.
// Fields that its Kind does not use are zero.
type Call struct {
	Number   uint64 // position among the group's calls; call 0 is the barrier that opens it
	Kind     Kind
	Type     Type // Uint8 for a barrier
	Operator Operator
	Root     int
	Length   int   // elements in the whole buffer
	Counts   []int // elements in each rank's block, if Kind.PerRank
}

// Input reports whether a block holds input when rank makes the call.
// Without Counts the whole buffer is block 0.
func (c *Call) Input(rank, block int) bool {
	switch c.Kind {
	case KindBroadcast:
		return rank == c.Root
	case KindAllgather, KindAllgatherv:
		return rank == block
	default:
		return true
	}
}

// Output reports whether a block holds a result once rank has made the call.
func (c *Call) Output(rank, block int) bool {
	if c.Kind == KindReduceScatter {
		return rank == block
	}
	return c.Kind == KindAllreduce || !c.Input(rank, block)
}

// Check returns an error unless c is a valid call in a group of size ranks.
func (c *Call) Check(size int) error {
	switch {
	case c.Kind < KindBarrier || c.Kind > KindAllgatherv:
		return Errorf(ErrUnsupported, NoRank, "there is no operation %v; use one of the Kind constants", c.Kind)
	case c.Type.Size() == 0:
		return Errorf(ErrUnsupported, NoRank, "there is no element %v; use one of the Type constants", c.Type)
	case c.Kind.Reduces() && c.Operator.Kernel(c.Type) == nil:
		return Errorf(ErrUnsupported, NoRank, "%v is not defined for %v; every type has sum, min and max, and integers also have and, or and xor", c.Operator, c.Type)
	case c.Root < 0 || c.Root >= size:
		return Errorf(ErrInvalid, NoRank, "root %d is not a rank; give one from 0 to %d", c.Root, size-1)
	case c.Length < 0 || c.Length > maxBytes/c.Type.Size():
		return Errorf(ErrInvalid, NoRank, "%d elements of %v are past the limit of 1 TiB a call; split the buffer", c.Length, c.Type)
	case !c.Kind.PerRank():
		return nil
	case len(c.Counts) != size:
		return Errorf(ErrInvalid, NoRank, "got %d counts for %d ranks; give one for each rank", len(c.Counts), size)
	}
	total := 0
	for rank, n := range c.Counts {
		if n < 0 || n > c.Length {
			return Errorf(ErrInvalid, NoRank, "counts[%d] is %d; give a count from 0 to the buffer's %d elements", rank, n, c.Length)
		}
		total += n
	}
	if total != c.Length {
		return Errorf(ErrInvalid, NoRank, "the %d blocks hold %d elements in all, but the buffer holds %d; size it to hold every rank's block", size, total, c.Length)
	}
	return nil
}

const maxBytes = 1 << 40

// Header is all that ranks must agree on about a call, in the form that
// backends send and compare. Little-endian, it holds the number, the length and
// a checksum of the counts in 8 bytes each, the root in 4, then the kind, the
// type, the operator and a zero.
type Header [32]byte

// Header encodes c.
func (c *Call) Header() (h Header) {
	var layout uint64
	for _, n := range c.Counts {
		layout = (layout ^ uint64(n)) * 0x9e3779b97f4a7c15
		layout ^= layout >> 29
	}
	binary.LittleEndian.PutUint64(h[0:], c.Number)
	binary.LittleEndian.PutUint64(h[8:], uint64(c.Length))
	binary.LittleEndian.PutUint64(h[16:], layout)
	binary.LittleEndian.PutUint32(h[24:], uint32(c.Root))
	h[28], h[29], h[30] = byte(c.Kind), byte(c.Type), byte(c.Operator)
	return h
}

// Call decodes h, without Counts. Check the result if h came from outside.
func (h Header) Call() Call {
	return Call{
		Number: binary.LittleEndian.Uint64(h[0:]),
		Length: int(binary.LittleEndian.Uint64(h[8:])),
		Root:   int(binary.LittleEndian.Uint32(h[24:])),
		Kind:   Kind(h[28]), Type: Type(h[29]), Operator: Operator(h[30]),
	}
}

// String gives, for example, "call 7 (allreduce sum of 1024 float64)".
func (h Header) String() string {
	c := h.Call()
	what := c.Kind.String()
	if c.Kind.Reduces() {
		what += " " + c.Operator.String()
	}
	if c.Kind != KindBarrier {
		what += fmt.Sprintf(" of %d %v", c.Length, c.Type)
	}
	switch c.Kind {
	case KindBroadcast:
		what += fmt.Sprintf(" from root %d", c.Root)
	case KindReduceScatter, KindAllgatherv:
		what += fmt.Sprintf(", counts with checksum %08x", binary.LittleEndian.Uint32(h[16:]))
	default:
	}
	return fmt.Sprintf("call %d (%s)", c.Number, what)
}
