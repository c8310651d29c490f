package aggregate

import (
	"math/bits"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// A Packer fits integers of any widths into 64-bit lanes, so that summing the lanes sums the integers.
//
// The integers are laid end to end as one long number, the first in the lowest bits, and that number is cut into
// lanes. Each lane keeps a few top bits free for its carries, which unpacking passes on to the next lane. A width
// must hold both this party's value and the total, and is at most 62 bits.
type Packer struct {
	lanes     []uint64
	laneBits  uint
	unpacking bool
	overflow  bool // a value did not fit its width

	next    int    // the lane to unpack next
	pending uint64 // bits between lanes and values
	held    uint   // how many
	carry   int64  // a negative value borrows from the value above it
}

func (p *Packer) startPacking(parties int) {
	*p = Packer{lanes: p.lanes[:0], laneBits: 64 - uint(bits.Len(uint(max(parties-1, 1))))}
}

func (p *Packer) finishPacking() {
	if p.held > 0 {
		p.lanes = append(p.lanes, p.pending)
	}
}

func (p *Packer) startUnpacking() {
	var carry uint64
	for i, lane := range p.lanes {
		lane += carry
		p.lanes[i], carry = lane&(1<<p.laneBits-1), lane>>p.laneBits
	}
	p.unpacking = true
	p.pending = 0
	p.held = 0
	p.carry = 0
}

// Unsigned visits a value from 0 to 2^width - 1.
func (p *Packer) Unsigned(v *int64, width uint) { p.visit(v, width, 0) }

// signed visits a value whose magnitude is below 2^width.
func (p *Packer) signed(v *int64, width uint) { p.visit(v, width+1, 1<<(width&63)) }

// Pair visits a signed gradient and an unsigned hessian, in one step where they fit.
func (p *Packer) Pair(v *exactmath.Pair, gWidth, hWidth uint) {
	fits := uint64(v.G+1<<(gWidth&63))>>((gWidth+1)&63) == 0 && uint64(v.H)>>(hWidth&63) == 0
	if gWidth+hWidth >= 62 || !fits {
		p.Unsigned(&v.H, hWidth)
		p.signed(&v.G, gWidth)
		return
	}
	hWidth &= 63
	both := v.G<<hWidth + v.H
	p.signed(&both, gWidth+hWidth)
	v.G, v.H = both>>hWidth, both&(1<<hWidth-1)
}

// CountedPair visits a pair and an unsigned number of rows, in one step where they fit.
func (p *Packer) CountedPair(v *exactmath.Pair, rows *int64, gWidth, hWidth, rowsWidth uint) {
	below := hWidth + rowsWidth
	beyond := uint64(v.G+1<<(gWidth&63))>>((gWidth+1)&63) | uint64(v.H)>>(hWidth&63) | uint64(*rows)>>(rowsWidth&63)
	if gWidth+below >= 62 || beyond != 0 {
		p.Unsigned(rows, rowsWidth)
		p.Pair(v, gWidth, hWidth)
		return
	}
	below, rowsWidth = below&63, rowsWidth&63
	all := v.G<<below + v.H<<rowsWidth + *rows
	p.signed(&all, gWidth+below)
	if p.unpacking {
		v.G, v.H, *rows = all>>below, all&(1<<below-1)>>rowsWidth, all&(1<<rowsWidth-1)
	}
}

// Sum visits the exact sum of at most that many values.
func (p *Packer) Sum(s *exactmath.Sum, values int64) {
	for i := range s {
		p.signed(&s[i], 32+exactmath.BitsFor(values))
	}
}

// SumWithin is [Packer.Sum] for values that are 0, or from 2^least to 2^most. It takes far fewer bits.
func (p *Packer) SumWithin(s *exactmath.Sum, values int64, least, most int) {
	p.Counts(s.Limbs(least, most), 32+exactmath.BitsFor(values))
}

// Counts visits values from 0 to 2^width - 1.
func (p *Packer) Counts(values []int64, width uint) {
	for i := range values {
		p.visit(&values[i], width, 0)
	}
}

// visit packs or unpacks a value from -bias to 2^width - bias - 1.
func (p *Packer) visit(v *int64, width uint, bias int64) {
	width &= 63
	mask := uint64(1)<<width - 1
	if p.unpacking {
		field, got := p.pending, p.held
		p.pending >>= width
		for got < width {
			lane := p.lanes[p.next]
			p.next++
			field |= lane << (got & 63)
			p.pending = lane >> ((width - got) & 63)
			got += p.laneBits
		}
		p.held = got - width
		raw := int64(field&mask) + p.carry
		*v = (raw+bias)&int64(mask) - bias
		p.carry = (raw - *v) >> width
		return
	}
	if uint64(*v+bias) > mask {
		p.overflow = true
	}
	raw := *v + p.carry
	field := uint64(raw) & mask
	p.carry = raw >> width
	p.pending |= field << (p.held & 63)
	p.held += width
	for p.held >= p.laneBits {
		p.lanes = append(p.lanes, p.pending&(1<<(p.laneBits&63)-1))
		p.held -= p.laneBits
		p.pending = field >> ((width - p.held) & 63)
	}
}
