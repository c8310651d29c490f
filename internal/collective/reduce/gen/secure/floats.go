package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	vector = 32
	// middleSwapped exchanges the middle two of four words, to undo what unpacking does.
	middleSwapped = operand.U8(0xd8)
)

// op emits an instruction into a new register. Its operands are in Go's order, so op(VPSUBQ, b, a) is a-b.
func op(instruction func(...operand.Op), operands ...operand.Op) reg.VecVirtual {
	result := build.YMM()
	instruction(append(operands, result)...)
	return result
}

// constants returns the vectors of the parameter c, one after another.
func constants() (next func() operand.Mem) {
	at := pointer("c").Offset(-vector)
	return func() operand.Mem {
		at = at.Offset(vector)
		return at
	}
}

// bitwise is op for the instructions that avo gives exactly three operands.
func bitwise(instruction func(a, b, result operand.Op), a, b operand.Op) reg.VecVirtual {
	result := build.YMM()
	instruction(a, b, result)
	return result
}

func inRegister(m operand.Mem) reg.VecVirtual {
	v := build.YMM()
	build.VMOVDQU(m, v)
	return v
}

// encodePairs shifts each mantissa into place. A shift by 64 or more, or by a negative count, gives zero.
func encodePairs() {
	function("encodePairsAVX2", "func(c *[7][4]uint64, lanes []int64, values []float64) (misfits bool)", "takes 4 values at a time. See newPairConstants for c.")
	next, lanes, values, left := constants(), start("lanes"), start("values"), length("values")
	sizeBits, fractionBits, leadingOne, unitExponent, topExponent, width, limbBits := next(), next(), next(), inRegister(next()), next(), inRegister(next()), next()
	zero, bad := build.YMM(), build.YMM()
	build.VPXOR(zero, zero, zero)
	build.VPXOR(bad, bad, bad)
	repeat(left, 4, func() {
		x := op(build.VPERMQ, middleSwapped, values)
		size := bitwise(build.VPAND, sizeBits, x)
		exponent := op(build.VPSRLQ, operand.U8(52), size)
		one := bitwise(build.VPANDN, leadingOne, op(build.VPCMPEQQ, zero, size))
		mantissa := bitwise(build.VPOR, one, bitwise(build.VPAND, fractionBits, x))
		down, up := op(build.VPSUBUSW, exponent, unitExponent), op(build.VPSUBUSW, unitExponent, exponent)
		kept := op(build.VPSRLVQ, down, mantissa)
		build.VPOR(bitwise(build.VPXOR, mantissa, op(build.VPSLLVQ, down, kept)), bad, bad)
		build.VPOR(op(build.VPSUBUSW, topExponent, exponent), bad, bad)
		low := bitwise(build.VPAND, limbBits, op(build.VPSLLVQ, up, kept))
		high := op(build.VPSRLVQ, op(build.VPSUBUSW, up, width), op(build.VPSLLVQ, op(build.VPSUBUSW, width, up), kept))
		negative := op(build.VPCMPGTQ, x, zero)
		low = op(build.VPSUBQ, negative, bitwise(build.VPXOR, negative, low))
		high = op(build.VPSUBQ, negative, bitwise(build.VPXOR, negative, high))
		build.VMOVDQU(op(build.VPUNPCKLQDQ, high, low), lanes)
		build.VMOVDQU(op(build.VPUNPCKHQDQ, high, low), lanes.Offset(vector))
		advance(values, vector)
		advance(lanes, 2*vector)
	})
	misfits := build.GP8()
	build.VPTEST(bad, bad)
	build.SETNE(misfits)
	build.Store(misfits, build.ReturnIndex(0))
	build.VZEROUPPER()
	build.RET()
}

// decodePairs cuts each sum into three exact floats, and adds them with one rounding.
//
// Adding the top and the middle gives a sum and its exact error. If the error is 0, adding the bottom
// rounds once. Otherwise the sum has over 105 bits, so the bottom's last 24 can be folded into one
// sticky bit, after which the error and the bottom add up exactly.
func decodePairs() {
	function("decodePairsAVX2", "func(c *[10][4]uint64, values []float64, lanes []int64)", "takes 4 values at a time. See newPairConstants for c.")
	next, values, lanes, left := constants(), start("values"), start("lanes"), length("values")
	sign, lowHalf, middleShift, bottomBits, stickyBits := inRegister(next()), next(), build.XMM(), next(), next()
	build.VMOVDQU(next(), middleShift)
	// asFloat puts an integer below 2^52 under an exponent, and takes away that exponent's power and any bias.
	asFloat := func() func(reg.VecVirtual) reg.VecVirtual {
		exponent, offset := next(), next()
		return func(v reg.VecVirtual) reg.VecVirtual {
			return op(build.VSUBPD, offset, bitwise(build.VPOR, exponent, v))
		}
	}
	asTop, asMiddle, bottomExponent := asFloat(), asFloat(), inRegister(next())
	zero := build.YMM()
	build.VPXOR(zero, zero, zero)
	repeat(left, 4, func() {
		first := inRegister(lanes)
		low, high := op(build.VPUNPCKLQDQ, lanes.Offset(vector), first), op(build.VPUNPCKHQDQ, lanes.Offset(vector), first)
		top := asTop(op(build.VPSRLQ, operand.U8(32), bitwise(build.VPXOR, sign, high)))
		carried := op(build.VPSRLQ, operand.U8(52), bitwise(build.VPXOR, sign, low))
		middle := asMiddle(op(build.VPADDQ, carried, op(build.VPSLLQ, middleShift, bitwise(build.VPAND, lowHalf, high))))
		sum := op(build.VADDPD, middle, top)
		lost := op(build.VSUBPD, op(build.VSUBPD, top, sum), middle)
		folded := bitwise(build.VPANDN, stickyBits, op(build.VCMPPD, operand.U8(0), zero, lost))
		bottom := bitwise(build.VPAND, bottomBits, low)
		bottom = bitwise(build.VPANDN, bitwise(build.VPOR, bottom, op(build.VPADDQ, folded, bitwise(build.VPAND, folded, bottom))), folded)
		rest := op(build.VADDPD, lost, op(build.VSUBPD, bottomExponent, bitwise(build.VPOR, bottomExponent, bottom)))
		build.VMOVDQU(op(build.VPERMQ, middleSwapped, op(build.VADDPD, rest, sum)), values)
		advance(values, vector)
		advance(lanes, 2*vector)
	})
	build.VZEROUPPER()
	build.RET()
}
