// Command gen writes the AVX2 kernels. It is a module of its own, so that users do not download avo.
package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

const (
	vector = 32
	unroll = 4
)

func main() {
	sum("sumInt32AVX2", build.VPADDD)
	sum("sumInt64AVX2", build.VPADDQ)
	sum("sumFloat32AVX2", build.VADDPS)
	sum("sumFloat64AVX2", build.VADDPD)
	build.Generate()
}

func sum(name string, add func(...operand.Op)) {
	build.TEXT(name, build.NOSPLIT, "func(dst, a, b []byte)")
	build.Doc(name + " needs a length that is a multiple of 128 bytes.")
	build.Pragma("noescape")
	i := build.GP64()
	base := func(param string) operand.Mem {
		return operand.Mem{Base: build.Load(build.Param(param).Base(), build.GP64()), Index: i, Scale: 1}
	}
	dst, a, b := base("dst"), base("a"), base("b")
	n := build.Load(build.Param("dst").Len(), build.GP64())
	build.XORQ(i, i)

	build.Label("loop")
	build.CMPQ(i, n)
	build.JGE(operand.LabelRef("done"))
	for k := range unroll {
		y := build.YMM()
		build.VMOVDQU(a.Offset(k*vector), y)
		add(b.Offset(k*vector), y, y)
		build.VMOVDQU(y, dst.Offset(k*vector))
	}
	build.ADDQ(operand.U32(unroll*vector), i)
	build.JMP(operand.LabelRef("loop"))

	build.Label("done")
	build.VZEROUPPER()
	build.RET()
}
