package main

import (
	"math/big"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// roundConstants are the first 32 bits of the fractions of the cube roots of the first 64 primes (FIPS 180-4, section 4.2.2).
func roundConstants() operand.Mem {
	table := build.GLOBL("roundConstants", build.RODATA|build.NOPTR)
	for prime, found := int64(2), 0; found < 64; prime++ {
		if !big.NewInt(prime).ProbablyPrime(0) {
			continue
		}
		cube, root := new(big.Int).Lsh(big.NewInt(prime), 3*32), int64(0)
		for bit := int64(1) << 35; bit > 0; bit >>= 1 {
			if new(big.Int).Exp(big.NewInt(root|bit), big.NewInt(3), nil).Cmp(cube) <= 0 {
				root |= bit
			}
		}
		build.DATA(4*found, operand.U32(root))
		found++
	}
	return table
}

// message is one SHA-256 in progress.
type message struct {
	data, state operand.Mem
	abef, cdgh  reg.VecVirtual
	words       [4]reg.VecVirtual // the last 16 of its schedule
}

// compressTwo interleaves two messages, since one alone leaves the processor waiting for each round.
func compressTwo() {
	const blockSize = 64
	table := roundConstants()
	function("compressTwo", "func(states *[2][8]uint32, a, b []byte)", "takes 64 bytes of each message at a time. A state holds the words F, E, B, A, H, G, D, C.")
	states, left, constants := pointer("states"), length("a"), operand.Mem{Base: build.GP64()}
	build.LEAQ(table, constants.Base)
	swap := halves(0x0405060700010203, 0x0c0d0e0f08090a0b)
	both := []*message{{data: start("a"), state: states}, {data: start("b"), state: states.Offset(2 * block)}}
	for _, m := range both {
		m.abef, m.cdgh = build.XMM(), build.XMM()
		build.VMOVDQU(m.state, m.abef)
		build.VMOVDQU(m.state.Offset(block), m.cdgh)
	}
	repeat(left, blockSize, func() {
		for quarter := range 16 {
			for _, m := range both {
				words := m.schedule(quarter, swap)
				build.VPADDD(constants.Offset(quarter*block), words, reg.X0)
				build.SHA256RNDS2(reg.X0, m.abef, m.cdgh)
				build.VPSHUFD(operand.U8(0x0e), reg.X0, reg.X0)
				build.SHA256RNDS2(reg.X0, m.cdgh, m.abef)
			}
		}
		for _, m := range both {
			for i, half := range []reg.VecVirtual{m.abef, m.cdgh} {
				build.VPADDD(m.state.Offset(i*block), half, half)
				build.VMOVDQU(half, m.state.Offset(i*block))
			}
			advance(m.data, blockSize)
		}
	})
	build.RET()
}

// schedule returns the words of four rounds.
func (m *message) schedule(quarter int, swap reg.VecVirtual) reg.VecVirtual {
	at := func(ahead int) reg.VecVirtual { return m.words[(quarter+ahead)%4] }
	if quarter < 4 {
		m.words[quarter] = build.XMM()
		build.VMOVDQU(m.data.Offset(quarter*block), at(0))
		build.VPSHUFB(swap, at(0), at(0))
		return at(0)
	}
	sevenBack := build.XMM()
	build.SHA256MSG1(at(1), at(0))
	build.VPALIGNR(operand.U8(4), at(2), at(3), sevenBack)
	build.VPADDD(sevenBack, at(0), at(0))
	build.SHA256MSG2(at(3), at(0))
	return at(0)
}

// extendedFeatures exists because package cpu does not report the SHA instructions.
func extendedFeatures() {
	build.TEXT("extendedFeatures", build.NOSPLIT, "func() uint32")
	build.Doc("extendedFeatures returns EBX of CPUID's leaf 7, which any processor with AVX2 has.")
	build.MOVL(operand.U32(7), reg.EAX)
	build.XORL(reg.ECX, reg.ECX)
	build.CPUID()
	build.Store(reg.EBX, build.ReturnIndex(0))
	build.RET()
}
