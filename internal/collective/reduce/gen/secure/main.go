// Command secure writes the amd64 kernels of masked sums.
package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	expandKey()
	applyMask("addMask32", build.VPADDD)
	applyMask("addMask64", build.VPADDQ)
	applyMask("subtractMask32", build.VPSUBD)
	applyMask("subtractMask64", build.VPSUBQ)
	dot("dotInt32", 4, build.MOVLQSX, build.IMULQ)
	dot("dotUint32", 4, build.MOVLQZX, multiplyUnsigned)
	dot("dotInt64", 8, build.MOVQ, build.IMULQ)
	dot("dotUint64", 8, build.MOVQ, multiplyUnsigned)
	encodePairs()
	decodePairs()
	compressTwo()
	extendedFeatures()
	build.Generate()
}

func function(name, signature, doc string) {
	build.TEXT(name, build.NOSPLIT, signature)
	build.Doc(name + " " + doc)
	build.Pragma("noescape")
}

func start(slice string) operand.Mem {
	return operand.Mem{Base: build.Load(build.Param(slice).Base(), build.GP64())}
}

func length(slice string) reg.Register { return build.Load(build.Param(slice).Len(), build.GP64()) }

func pointer(name string) operand.Mem {
	return operand.Mem{Base: build.Load(build.Param(name), build.GP64())}
}

// repeat runs body while step can be taken from left.
func repeat(left reg.Register, step int, body func()) {
	build.Label("loop")
	build.SUBQ(operand.U32(step), left)
	build.JL(operand.LabelRef("done"))
	body()
	build.JMP(operand.LabelRef("loop"))
	build.Label("done")
}

func advance(m operand.Mem, bytes int) { build.ADDQ(operand.U32(bytes), m.Base) }

func multiplyUnsigned(by ...operand.Op) { build.MULQ(by[0]) }

func dot(name string, size int, load func(from, to operand.Op), multiply func(...operand.Op)) {
	const unroll = 8
	function(name, "func(multipliers []uint64, lanes []byte) (lo, hi, sum uint64)", "takes 8 lanes at a time, and leaves out the rest.")
	multipliers, lanes, left := start("multipliers"), start("lanes"), length("lanes")
	lo, hi, sum := build.GP64(), build.GP64(), build.GP64()
	for _, r := range []reg.Register{lo, hi, sum} {
		build.XORQ(r, r)
	}
	repeat(left, unroll*size, func() {
		for i := range unroll {
			load(lanes.Offset(i*size), reg.RAX)
			build.ADDQ(reg.RAX, sum)
			multiply(multipliers.Offset(8 * i))
			build.ADDQ(reg.RAX, lo)
			build.ADCQ(reg.RDX, hi)
		}
		advance(lanes, unroll*size)
		advance(multipliers, unroll*8)
	})
	for i, r := range []reg.Register{lo, hi, sum} {
		build.Store(r, build.ReturnIndex(i))
	}
	build.RET()
}
