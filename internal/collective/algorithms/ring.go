package algorithms

import "github.com/fedcomm/fedcomm/internal/collective/reduce"

// These algorithms run on a core of any size, in which each rank sends to the
// next while it receives from the one before.

// ring passes shares on n-1 times, each rank starting with the share that is
// first places after its own: n-1 steps, B·(n-1)/n bytes if the shares are equal.
// From 0 that is an allgather. From -1, with combine, it is a reduce-scatter.
func (s *Schedule) ring(l *layout, first int, share func(place int) [][]byte, combine reduce.Func) {
	next, previous := l.core[l.around(1)].rank, l.core[l.around(-1)].rank
	for i := range len(l.core) - 1 {
		s.exchange(next, share(l.around(first-i)), previous, share(l.around(first-i-1)), combine)
	}
}

// ringAllreduce is a reduce-scatter and an allgather: 2(n-1) steps, 2B·(n-1)/n bytes.
func (s *Schedule) ringAllreduce(l *layout, buf []byte) {
	n, element := len(l.core), s.call.Element
	s.in = s.in[:0]
	for i := range n {
		s.in = append(s.in, buf[len(buf)/element*i/n*element:len(buf)/element*(i+1)/n*element])
	}
	share := func(place int) [][]byte { return s.in[place : place+1] }
	s.ring(l, -1, share, s.call.Combine)
	s.ring(l, 0, share, nil)
}

// chainBroadcast passes the chunk along from the root, which goes on to the next
// chunk meanwhile. A call of c chunks takes c+n-2 steps, and B bytes a chunk.
func (s *Schedule) chainBroadcast(l *layout, root int) {
	if l.place != root {
		s.receive(l.core[l.around(-1)].rank, s.parts, nil)
	}
	if l.around(1) != root {
		s.send(l.core[l.around(1)].rank, s.parts)
	}
}
