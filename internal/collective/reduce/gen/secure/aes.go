package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	block  = 16
	rounds = 14 // of AES-256
)

// expandKey writes the key schedule of FIPS 197, section 5.2.
func expandKey() {
	function("expandKey", "func(schedule *[240]byte, key *[32]byte)", "makes the round keys of AES-256.")
	schedule, key := pointer("schedule"), pointer("key")
	older, newer, word, shifted := build.XMM(), build.XMM(), build.XMM(), build.XMM()
	build.VMOVDQU(key, older)
	build.VMOVDQU(key.Offset(block), newer)
	build.VMOVDQU(older, schedule)
	build.VMOVDQU(newer, schedule.Offset(block))
	for round := 2; round <= rounds; round++ {
		// Even rounds take the last word rotated, substituted and with a constant; odd ones only substituted.
		constant, pick := 1<<(round/2-1), 0xff
		if round%2 == 1 {
			constant, pick = 0, 0xaa
		}
		build.VAESKEYGENASSIST(operand.U8(constant), newer, word)
		build.VPSHUFD(operand.U8(pick), word, word)
		for _, bytes := range []int{4, 8} {
			build.VPSLLDQ(operand.U8(bytes), older, shifted)
			build.VPXOR(shifted, older, older)
		}
		build.VPXOR(word, older, older)
		build.VMOVDQU(older, schedule.Offset(round*block))
		older, newer = newer, older
	}
	build.RET()
}

// halves loads a vector from two words, the low one first.
func halves(low, high uint64) reg.VecVirtual {
	v, word := build.XMM(), build.GP64()
	build.MOVQ(operand.U64(low), word)
	build.VMOVQ(word, v)
	build.MOVQ(operand.U64(high), word)
	build.VPINSRQ(operand.U8(1), word, v, v)
	return v
}

// applyMask combines lanes with a key stream that never leaves the registers.
func applyMask(name string, combine func(...operand.Op)) {
	const unroll = 8
	function(name, "func(schedule *[240]byte, counter *[16]byte, dst, src []byte)", "takes 128 bytes at a time. The counter's last 4 bytes count, big-endian.")
	schedule, dst, src, left := pointer("schedule"), start("dst"), start("src"), length("dst")
	swap, one := halves(0x0706050403020100, 0x0c0d0e0f0b0a0908), halves(0, 1<<32)
	counter, key := build.XMM(), build.XMM()
	build.VMOVDQU(pointer("counter"), counter)
	build.VPSHUFB(swap, counter, counter)
	repeat(left, unroll*block, func() {
		var blocks [unroll]reg.VecVirtual
		build.VMOVDQU(schedule, key)
		for i := range blocks {
			blocks[i] = build.XMM()
			build.VPSHUFB(swap, counter, blocks[i])
			build.VPADDD(one, counter, counter)
			build.VPXOR(key, blocks[i], blocks[i])
		}
		for round := 1; round <= rounds; round++ {
			encrypt := build.VAESENC
			if round == rounds {
				encrypt = build.VAESENCLAST
			}
			build.VMOVDQU(schedule.Offset(round*block), key)
			for _, b := range blocks {
				encrypt(key, b, b)
			}
		}
		for i, b := range blocks {
			lanes := build.XMM()
			build.VMOVDQU(src.Offset(i*block), lanes)
			combine(b, lanes, lanes)
			build.VMOVDQU(lanes, dst.Offset(i*block))
		}
		advance(src, unroll*block)
		advance(dst, unroll*block)
	})
	build.RET()
}
