package tree

import (
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// A cut is what thinning knows of one feature at one node.
type cut struct {
	best   int  // how many filled bins the feature's best split sends left, or 0
	merged bool // some bins hold the sums of those before them too
}

// groupsAt is the most groups of bins that a numeric feature keeps at a depth, but for its best cut and its last bin.
func groupsAt(depth int) int { return max(512>>depth, 32) }

// thin merges neighbouring bins of a split's histogram and of this party's for its lighter child, so that fewer
// are sent. A group's sums go to its last filled bin. All parties choose the same groups, from the parent's sums.
func (l *Learner) thin(f *splitNode, child *histogram) {
	n, depth := f.parent, f.left.depth
	f.left.cuts, f.right.cuts = make([]cut, len(n.cuts)), make([]cut, len(n.cuts))
	for i, slot := range n.tree.slots {
		bins := &l.bins[slot.feature]
		if bins.Edges == nil || bins.Missing() <= groupsAt(depth) {
			continue
		}
		var buffer [256]int
		filled := buffer[:0]
		for bin := int(slot.offset); bin < int(slot.offset)+bins.Missing(); bin++ {
			filled = append(filled, bin)[:len(filled)+exactmath.Bit(n.histogram.sums[bin].H != 0)]
		}
		stride := (len(filled) + groupsAt(depth) - 1) / groupsAt(depth)
		if stride <= 1 && !n.cuts[i].merged {
			continue
		}
		f.left.cuts[i].merged, f.right.cuts[i].merged = true, true
		// Each tree starts elsewhere, so that the trees together see every threshold.
		hash := block.Mix(n.tree.round.salt ^ uint64(slot.feature)<<8 ^ uint64(depth))
		next, from := int(hash%uint64(max(stride, 1))), int(slot.offset)
		for k, bin := range filled {
			if k == next || k+1 == n.cuts[i].best || k+1 == len(filled) {
				n.histogram.merge(from, bin)
				child.merge(from, bin)
				from = bin + 1
			}
			if k == next {
				next += stride
			}
		}
	}
}

// merge moves the sums of some bins into the last of them.
func (h *histogram) merge(from, last int) {
	sum := h.sums[last]
	for i, p := range h.sums[from:last] {
		sum = sum.Plus(p)
		h.sums[from+i] = exactmath.Pair{}
	}
	h.sums[last] = sum
	if h.rows == nil {
		return
	}
	rows := h.rows[last]
	for i, n := range h.rows[from:last] {
		rows += n
		h.rows[from+i] = 0
	}
	h.rows[last] = rows
}
