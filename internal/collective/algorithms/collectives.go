package algorithms

import (
	"slices"

	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Each collective hands up to the core, runs there, and hands down. That adds a
// step each way, of at most B bytes, for each level of the layout.

func (s *Schedule) allreduce(l *layout, ring bool) {
	all := func(branch) [][]byte { return s.parts }
	s.handUp(l, all, s.call.Combine)
	buf := s.parts[0]
	switch {
	case l.place == None:
	case ring:
		s.ringAllreduce(l, buf)
	case len(buf) <= doublingLimit || len(l.core) == 2 && len(buf) <= pairDoublingLimit:
		s.doublingAllreduce(l, buf)
	default:
		s.halvingAllreduce(l, buf, 1)
	}
	s.handDown(l, all)
}

func (s *Schedule) reduceScatter(l *layout, ring bool) {
	s.handUp(l, func(branch) [][]byte { return s.parts }, s.call.Combine)
	switch {
	case l.place == None:
	case ring:
		s.ring(l, -1, func(i int) [][]byte { return s.blocks(l.core[i]) }, s.call.Combine)
	default:
		s.halvingReduceScatter(l)
	}
	s.handDown(l, s.blocks)
}

func (s *Schedule) allgather(l *layout, ring bool) {
	s.handUp(l, s.blocks, nil)
	switch {
	case l.place == None:
	case ring:
		s.ring(l, 0, func(i int) [][]byte { return s.blocks(l.core[i]) }, nil)
	default:
		s.doublingAllgather(l)
	}
	s.handDown(l, func(b branch) [][]byte {
		s.out = append(append(s.out[:0], s.parts[:b.lo]...), s.parts[b.hi:]...)
		return s.out
	})
}

func (s *Schedule) broadcast(l *layout, ring bool) {
	root := slices.Index(s.order, s.call.Root)
	s.handUp(l, func(b branch) [][]byte { return s.partsIf(b.holds(root)) }, nil)
	switch {
	case l.place == None:
	case ring:
		s.chainBroadcast(l, l.owner(root))
	default:
		s.treeBroadcast(l, l.owner(root))
	}
	s.handDown(l, func(b branch) [][]byte { return s.partsIf(!b.holds(root)) })
}

// handUp moves each branch's share to its parent.
func (s *Schedule) handUp(l *layout, share func(branch) [][]byte, combine reduce.Func) {
	for _, child := range l.children {
		s.receive(child.rank, share(child), combine)
	}
	if l.parent != None {
		s.send(l.parent, share(l.self))
	}
}

// handDown gives each branch its share, the largest branch first.
func (s *Schedule) handDown(l *layout, share func(branch) [][]byte) {
	if l.parent != None {
		s.receive(l.parent, share(l.self), nil)
	}
	for _, child := range slices.Backward(l.children) {
		s.send(child.rank, share(child))
	}
}

// blocks returns the blocks of a branch's ranks.
func (s *Schedule) blocks(b branch) [][]byte { return s.parts[b.lo:b.hi] }

func (s *Schedule) partsIf(wanted bool) [][]byte {
	if wanted {
		return s.parts
	}
	return nil
}
