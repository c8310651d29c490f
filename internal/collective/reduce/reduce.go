// Package reduce holds the element-wise kernels behind every reduction.
package reduce

import (
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// Type is an element type. The values travel on the wire.
type Type uint8

// The element types.
const (
	Int8 Type = iota + 1
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
)

// Operator combines two elements. The values travel on the wire.
type Operator uint8

// The operators.
const (
	Sum Operator = iota + 1
	Min
	Max
	And
	Or
	Xor
)

// Func sets dst[i] = a[i] op b[i]. All three have one length; dst may be a or b.
type Func = func(dst, a, b []byte)

type table [Float64 + 1][Xor + 1]Func

var (
	plain = table{
		Int8: integers[int8](), Uint8: integers[uint8](),
		Int16: integers[int16](), Uint16: integers[uint16](),
		Int32: integers[int32](), Uint32: integers[uint32](),
		Int64: integers[int64](), Uint64: integers[uint64](),
		Float16: halves(
			func(h uint16) float32 { return float16.Frombits(h).Float32() },
			func(f float32) uint16 { return float16.Fromfloat32(f).Bits() }),
		BFloat16: halves(
			func(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) },
			roundBFloat16),
		Float32: {Sum: sum[float32], Min: least[float32], Max: greatest[float32]},
		Float64: {Sum: sum[float64], Min: least[float64], Max: greatest[float64]},
	}
	fastest = accelerate(plain)
)

// For returns this CPU's fastest kernel, or nil if t does not support op.
func For(t Type, op Operator) Func {
	if t > Float64 || op > Xor {
		return nil
	}
	return fastest[t][op]
}

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type number interface{ integer | float32 | float64 }

func integers[T integer]() [Xor + 1]Func {
	return [Xor + 1]Func{Sum: sum[T], Min: least[T], Max: greatest[T], And: and[T], Or: or[T], Xor: xor[T]}
}

// Elements views b as a slice of T.
func Elements[T any](b []byte) []T {
	var zero T
	if len(b) < int(unsafe.Sizeof(zero)) {
		return nil // a *T here could reach past b's allocation
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

// Bytes views s as its bytes. T must hold no pointers.
func Bytes[T any](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// operands gives the three views one length, which lifts the bounds checks out of the loops.
func operands[T any](dst, a, b []byte) (d, x, y []T) {
	d = Elements[T](dst)
	return d, Elements[T](a)[:len(d)], Elements[T](b)[:len(d)]
}

func sum[T number](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = x[i] + y[i]
	}
}

func least[T number](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = min(x[i], y[i])
	}
}

func greatest[T number](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = max(x[i], y[i])
	}
}

func and[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = x[i] & y[i]
	}
}

func or[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = x[i] | y[i]
	}
}

func xor[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = x[i] ^ y[i]
	}
}

// halves computes 16-bit floats in float32, which has enough spare bits that
// rounding twice gives the correctly rounded sum.
func halves(widen func(uint16) float32, round func(float32) uint16) [Xor + 1]Func {
	kernel := func(op func(x, y float32) float32) Func {
		return func(dst, a, b []byte) {
			d, x, y := operands[uint16](dst, a, b)
			for i := range d {
				d[i] = round(op(widen(x[i]), widen(y[i])))
			}
		}
	}
	return [Xor + 1]Func{
		Sum: kernel(func(x, y float32) float32 { return x + y }),
		Min: kernel(func(x, y float32) float32 { return min(x, y) }),
		Max: kernel(func(x, y float32) float32 { return max(x, y) }),
	}
}

// roundBFloat16 rounds to nearest, ties to even.
func roundBFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
