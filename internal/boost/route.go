package boost

import (
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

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

func (j *job) newRouter(tree model.Tree) router {
	r := router{tree, make([]sides, len(tree))}
	for i := range tree {
		if n := &tree[i]; n.Left != 0 {
			r.sides[i] = j.bins[n.Feature].sides(n)
		}
	}
	return r
}

// send takes rows that have reached a node down to their leaves. It reorders them.
func (r router) send(at int32, rows, spare []uint16, b *block, margins []float32) {
	n := &r.tree[at]
	switch {
	case len(rows) == 0:
	case n.Left == 0:
		for _, row := range rows {
			margins[row] += n.Value
		}
	case r.tree[n.Left].Left == 0 && r.tree[n.Left+1].Left == 0:
		values := [2]float32{r.tree[n.Left].Value, r.tree[n.Left+1].Value}
		column, s := b.column(int(n.Feature)), &r.sides[at]
		for _, row := range rows {
			margins[row] += values[s[column[row]]&1]
		}
	default:
		left := partition(rows, spare, b.column(int(n.Feature)), &r.sides[at])
		r.send(n.Left, rows[:left], spare, b, margins)
		r.send(n.Left+1, rows[left:], spare, b, margins)
	}
}

// everyRow counts from 0.
var everyRow = func() (rows [blockRows]uint16) {
	for i := range rows {
		rows[i] = uint16(i)
	}
	return rows
}()

// apply adds whole rounds of trees to the margins of the blocks.
func (j *job) apply(trees []model.Tree, blocks []*block) {
	if len(blocks) == 0 {
		return
	}
	for i, tree := range trees {
		r := j.newRouter(tree)
		parallel(j.Threads, len(blocks), func(_, k int) {
			b := blocks[k]
			rows := everyRow
			var spare [blockRows]uint16
			r.send(0, rows[:b.rows], spare[:], b, b.margins[i%len(b.margins)])
		})
	}
}

// replay sets all margins to those of the model's trees so far.
func (j *job) replay() {
	blocks := slices.Concat(j.train.blocks, j.valid.blocks)
	for _, b := range blocks {
		for k, margins := range b.margins {
			for row := range margins {
				margins[row] = j.base[k]
			}
		}
	}
	j.apply(j.model.Trees, blocks)
}
