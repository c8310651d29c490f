package communicator

import (
	"fmt"
	"reflect"

	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Type is the type of a buffer's elements, which are little-endian.
type Type uint8

// The element types.
const (
	Int8     = Type(reduce.Int8)
	Uint8    = Type(reduce.Uint8)
	Int16    = Type(reduce.Int16)
	Uint16   = Type(reduce.Uint16)
	Int32    = Type(reduce.Int32)
	Uint32   = Type(reduce.Uint32)
	Int64    = Type(reduce.Int64)
	Uint64   = Type(reduce.Uint64)
	Float16  = Type(reduce.Float16)
	BFloat16 = Type(reduce.BFloat16)
	Float32  = Type(reduce.Float32)
	Float64  = Type(reduce.Float64)
)

var types = [...]struct {
	name string
	size int
}{
	Int8: {"int8", 1}, Uint8: {"uint8", 1}, Int16: {"int16", 2}, Uint16: {"uint16", 2},
	Int32: {"int32", 4}, Uint32: {"uint32", 4}, Int64: {"int64", 8}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
}

// Size is the number of bytes in one element, or 0 if t is not a type.
func (t Type) Size() int {
	if int(t) >= len(types) {
		return 0
	}
	return types[t].size
}

func (t Type) String() string {
	if t.Size() == 0 {
		return fmt.Sprintf("type(%d)", uint8(t))
	}
	return types[t].name
}

// Float16Bits is an IEEE 754 half-precision number, held as its bits.
type Float16Bits uint16

// BFloat16Bits is a bfloat16 number, held as its bits: the top half of a float32's.
type BFloat16Bits uint16

// Element is any Go type that a buffer can hold.
type Element interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

var typeOfKind = [...]Type{
	reflect.Int8: Int8, reflect.Uint8: Uint8, reflect.Int16: Int16, reflect.Uint16: Uint16,
	reflect.Int32: Int32, reflect.Uint32: Uint32, reflect.Int64: Int64, reflect.Uint64: Uint64,
	reflect.Float32: Float32, reflect.Float64: Float64,
}

// TypeOf returns the Type that stands for T.
func TypeOf[T Element]() Type {
	switch any((*T)(nil)).(type) {
	case *Float16Bits:
		return Float16
	case *BFloat16Bits:
		return BFloat16
	}
	return typeOfKind[reflect.TypeFor[T]().Kind()]
}

// Operator combines the ranks' elements in a reduction.
type Operator uint8

// The operators. And, Or and Xor are bitwise, and take integers only.
const (
	Sum = Operator(reduce.Sum)
	Min = Operator(reduce.Min)
	Max = Operator(reduce.Max)
	And = Operator(reduce.And)
	Or  = Operator(reduce.Or)
	Xor = Operator(reduce.Xor)
)

func (op Operator) String() string {
	if op < Sum || op > Xor {
		return fmt.Sprintf("operator(%d)", uint8(op))
	}
	return [...]string{Sum: "sum", Min: "min", Max: "max", And: "and", Or: "or", Xor: "xor"}[op]
}

// Kernel returns a function that sets dst[i] = a[i] op b[i] for elements of
// type t, or nil if t does not support op. Its three slices have one length,
// and dst may be a or b. Backends reduce with it.
func (op Operator) Kernel(t Type) func(dst, a, b []byte) {
	return reduce.For(reduce.Type(t), reduce.Operator(op))
}
