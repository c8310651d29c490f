package algorithms

import "slices"

// These algorithms run on a core whose size is a power of two. All of them first
// meet the rank whose place differs in bit 0, then in bit 1, and so on.

// doublingAllreduce is recursive doubling: log2(n) steps, B·log2(n) bytes.
func (s *Schedule) doublingAllreduce(l *layout, buf []byte) {
	for bit := 1; bit < len(l.core); bit *= 2 {
		s.scratch = slices.Grow(s.scratch[:0], len(buf))[:len(buf)]
		peer := l.core[l.place^bit].rank
		s.swap(peer, buf, peer, s.scratch, nil)
		// Both ranks put the operands in one order, which decides between two NaNs.
		switch {
		case len(buf) == 0:
		case l.place&bit == 0:
			s.call.Combine(buf, buf, s.scratch)
		default:
			s.call.Combine(buf, s.scratch, buf)
		}
	}
}

// halvingAllreduce is recursive halving, then doubling: 2·log2(n) steps,
// 2B·(n-1)/n bytes.
func (s *Schedule) halvingAllreduce(l *layout, buf []byte, bit int) {
	if bit == len(l.core) {
		return
	}
	middle := len(buf) / 2 / s.call.Element * s.call.Element
	mine, theirs := buf[:middle], buf[middle:]
	if l.place&bit != 0 {
		mine, theirs = theirs, mine
	}
	peer := l.core[l.place^bit].rank
	s.swap(peer, theirs, peer, mine, s.call.Combine)
	s.halvingAllreduce(l, mine, 2*bit)
	s.swap(peer, mine, peer, theirs, nil)
}

// halvingReduceScatter is recursive halving: log2(n) steps, B·(n-1)/n bytes if
// the blocks are equal.
func (s *Schedule) halvingReduceScatter(l *layout) {
	for bit := 1; bit < len(l.core); bit *= 2 {
		s.out, s.in = s.out[:0], s.in[:0]
		for i := l.place % bit; i < len(l.core); i += bit {
			if i&bit == l.place&bit {
				s.in = append(s.in, s.blocks(l.core[i])...)
			} else {
				s.out = append(s.out, s.blocks(l.core[i])...)
			}
		}
		peer := l.core[l.place^bit].rank
		s.exchange(peer, s.out, peer, s.in, s.call.Combine)
	}
}

// doublingAllgather is recursive doubling: log2(n) steps, B·(n-1)/n bytes if the
// blocks are equal.
func (s *Schedule) doublingAllgather(l *layout) {
	for bit := 1; bit < len(l.core); bit *= 2 {
		held := func(place int) [][]byte {
			first := place &^ (bit - 1)
			return s.parts[l.core[first].lo:l.core[first+bit-1].hi]
		}
		peer := l.core[l.place^bit].rank
		s.exchange(peer, held(l.place), peer, held(l.place^bit), nil)
	}
}

// treeBroadcast is a binomial tree: log2(n) steps, B·log2(n) bytes.
func (s *Schedule) treeBroadcast(l *layout, root int) {
	for bit := 1; bit < len(l.core); bit *= 2 {
		other := l.place ^ bit
		peer := l.core[other].rank
		s.exchange(peer, s.partsIf(l.place^root < bit), peer, s.partsIf(other^root < bit), nil)
	}
}
