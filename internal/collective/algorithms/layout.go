package algorithms

import (
	"math/bits"
	"slices"
)

// branch is a rank that acts for the ranks at positions lo to hi, itself first.
// Positions order the ranks so that each host's lie together.
type branch struct{ rank, lo, hi int }

func (b branch) holds(position int) bool { return b.lo <= position && position < b.hi }

// layout is one rank's view of a forest, whose roots are the core.
type layout struct {
	self     branch
	parent   int      // None in the core
	children []branch // in the order in which they hand up
	core     []branch
	place    int // self's index in core, or None
}

// arrange returns the ranks by position, and two layouts for one of them. The
// core of leaders has one rank for each host, or all ranks if there is one host.
// The cube's is that core, folded to a power of two.
func arrange(rank int, hosts []int) (order []int, leaders, cube layout) {
	var members [][]int
	index := map[int]int{}
	for r, host := range hosts {
		if _, seen := index[host]; !seen {
			index[host] = len(members)
			members = append(members, nil)
		}
		members[index[host]] = append(members[index[host]], r)
	}
	order = slices.Concat(members...)
	if len(members) == 1 {
		members = slices.Collect(slices.Chunk(order, 1))
	}

	at := slices.Index(order, rank)
	leaders = layout{self: branch{rank, at, at + 1}, parent: None}
	lo := 0
	for _, host := range members {
		leaders.core = append(leaders.core, leaders.tree(order, lo, lo+len(host)))
		lo += len(host)
	}

	cube = leaders
	cube.children, cube.core = slices.Clone(leaders.children), nil
	spare := len(leaders.core) - 1<<(bits.Len(uint(len(leaders.core)))-1)
	for i := range spare {
		cube.core = append(cube.core, cube.fold(leaders.core[2*i], leaders.core[2*i+1]))
	}
	cube.core = append(cube.core, leaders.core[2*spare:]...)

	isSelf := func(b branch) bool { return b.rank == rank }
	leaders.place, cube.place = slices.IndexFunc(leaders.core, isSelf), slices.IndexFunc(cube.core, isSelf)
	return order, leaders, cube
}

// tree folds the positions lo to hi into the first, in log2(hi-lo) levels.
func (l *layout) tree(order []int, lo, hi int) branch {
	if hi-lo == 1 {
		return branch{order[lo], lo, hi}
	}
	middle := (lo + hi + 1) / 2
	return l.fold(l.tree(order, lo, middle), l.tree(order, middle, hi))
}

// fold makes child, whose positions follow parent's, hand up to parent.
func (l *layout) fold(parent, child branch) branch {
	parent.hi = child.hi
	switch l.self.rank {
	case parent.rank:
		l.self, l.children = parent, append(l.children, child)
	case child.rank:
		l.parent = parent.rank
	}
	return parent
}

// owner returns the index in the core of the branch that holds a position.
func (l *layout) owner(position int) int {
	i, _ := slices.BinarySearchFunc(l.core, position, func(b branch, position int) int { return b.hi - 1 - position })
	return i
}

// around returns the index in the core that is some places after self's.
func (l *layout) around(places int) int {
	n := len(l.core)
	return ((l.place+places)%n + n) % n
}
