package tree

import (
	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// sides holds, for each bin of a split's feature, 0 if its rows go left and 1 if they go right.
type sides [params.MaxBins]uint8

func sidesOf(n *model.Node, b *binning.Bins) (s sides) {
	for bin := range b.Missing() {
		if b.Edges == nil && n.Right.Has(uint8(bin)) || b.Edges != nil && b.Edges[bin] >= n.Threshold {
			s[bin] = 1
		}
	}
	if !n.MissingLeft {
		s[b.Missing()] = 1
	}
	return s
}

// partition moves the rows that go left to the front, keeps the order on both sides, and returns how many they are.
func partition(rows, spare []uint16, column []uint8, s *sides) int {
	left, right := 0, 0
	for _, row := range rows {
		side := int(s[column[row]])
		rows[left], spare[right] = row, row
		left, right = left+1-side, right+side
	}
	copy(rows[left:], spare[:right])
	return left
}

// A router adds a finished tree's leaves to the margins of binned rows.
type router struct {
	tree  model.Tree
	sides []sides // by node
}

func (l *Learner) newRouter(tree model.Tree) router {
	r := router{tree, make([]sides, len(tree))}
	for i := range tree {
		if n := &tree[i]; n.Left != 0 {
			r.sides[i] = sidesOf(n, &l.bins[n.Feature])
		}
	}
	return r
}

// send takes rows that have reached a node down to their leaves. It reorders them.
func (r router) send(at int32, rows, spare []uint16, b *block.State, margins []float32) {
	n := &r.tree[at]
	switch {
	case len(rows) == 0:
	case n.Left == 0:
		for _, row := range rows {
			margins[row] += n.Value
		}
	case r.tree[n.Left].Left == 0 && r.tree[n.Left+1].Left == 0:
		values := [2]float32{r.tree[n.Left].Value, r.tree[n.Left+1].Value}
		column, s := b.Column(int(n.Feature)), &r.sides[at]
		for _, row := range rows {
			margins[row] += values[s[column[row]]&1]
		}
	default:
		left := partition(rows, spare, b.Column(int(n.Feature)), &r.sides[at])
		r.send(n.Left, rows[:left], spare, b, margins)
		r.send(n.Left+1, rows[left:], spare, b, margins)
	}
}

// everyRow counts from 0.
var everyRow = func() (rows [block.MaxRows]uint16) {
	for i := range rows {
		rows[i] = uint16(i)
	}
	return rows
}()

// Apply adds whole rounds of trees to the margins of the blocks.
func (l *Learner) Apply(trees []model.Tree, blocks []*block.State) {
	if len(blocks) == 0 {
		return
	}
	for i, tree := range trees {
		l.apply(tree, i%len(blocks[0].Margins), blocks)
	}
}

func (l *Learner) apply(tree model.Tree, output int, blocks []*block.State) {
	r := l.newRouter(tree)
	parallel.For(l.threads, len(blocks), func(_, i int) {
		b := blocks[i]
		rows := everyRow
		var spare [block.MaxRows]uint16
		r.send(0, rows[:b.Rows], spare[:], b, b.Margins[output])
	})
}
