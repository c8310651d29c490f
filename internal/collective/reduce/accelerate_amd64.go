package reduce

import "golang.org/x/sys/cpu"

// stride is the number of bytes that one turn of an AVX2 loop handles.
const stride = 128

func accelerate(t table) table {
	if !cpu.X86.HasAVX2 {
		return t
	}
	for typ, vector := range map[Type]Func{
		Int32: sumInt32AVX2, Uint32: sumInt32AVX2,
		Int64: sumInt64AVX2, Uint64: sumInt64AVX2,
		Float32: sumFloat32AVX2, Float64: sumFloat64AVX2,
	} {
		scalar := t[typ][Sum]
		t[typ][Sum] = func(dst, a, b []byte) {
			n := len(dst) &^ (stride - 1)
			vector(dst[:n], a[:n], b[:n])
			if n < len(dst) {
				scalar(dst[n:], a[n:], b[n:])
			}
		}
	}
	return t
}
