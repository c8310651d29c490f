package boost

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// A growing tree is one of a round's. They all grow in the same calls, level by level.
type growing struct {
	output int
	slots  []slot // the features that it may split on
	tree   model.Tree
	ends   []*node // the nodes below which the rows have not been partitioned
}

// A node is one whose rows are known.
type node struct {
	tree      *growing
	index     int32
	spans     []span // for each block, its rows within the block's order
	sum       pair   // over all parties
	histogram *histogram
}

type span struct{ from, to int32 }

func (n *node) rows(i int, b *block) []uint16 {
	return b.order[n.tree.output][n.spans[i].from:n.spans[i].to]
}

// size counts this party's rows.
func (n *node) size() (rows int) {
	for _, s := range n.spans {
		rows += int(s.to - s.from)
	}
	return rows
}

// A family is a node that has been split, with its children.
type family struct {
	parent      *node
	left, right *node
	sides       sides
}

// plant starts a round's trees, and returns their roots with this party's histograms.
func (j *job) plant(round int) []*node {
	salt := mix(mix(uint64(j.Seed)) + uint64(round))
	spans := make([]span, len(j.train.blocks))
	parallel(j.Threads, len(spans), func(_, i int) { spans[i].to = j.train.blocks[i].sample(salt, j.Subsample) })
	roots := make([]*node, j.model.Outputs())
	for k := range roots {
		tree := &growing{output: k, slots: j.sampleFeatures(mix(salt + uint64(k))), tree: make(model.Tree, 1)}
		roots[k] = &node{tree: tree, spans: spans}
	}
	j.buildHistograms(roots)
	return roots
}

// sample puts the rows that this round learns from into each output's order, and counts them.
func (b *block) sample(salt uint64, share float64) int32 {
	order, n := b.order[0], 0
	if share == 1 && b.weights == nil {
		n = copy(order, everyRow[:])
	} else {
		limit := uint64(share * (1 << 53))
		for row := range b.rows {
			order[n] = uint16(row)
			n += bit(b.weight(row) > 0) & bit(share == 1 || mix(b.hashes[row]^salt)>>11 < limit)
		}
	}
	for _, other := range b.order[1:] {
		copy(other, order[:n])
	}
	return int32(n)
}

func (j *job) sampleFeatures(salt uint64) []slot {
	slots := make([]slot, len(j.bins))
	for f := range slots {
		slots[f].feature = uint32(f)
	}
	if j.Colsample < 1 {
		slices.SortFunc(slots, func(a, b slot) int { return cmp.Compare(mix(salt^uint64(a.feature)), mix(salt^uint64(b.feature))) })
		slots = slots[:max(int(j.Colsample*float64(len(slots))), 1)]
		slices.SortFunc(slots, func(a, b slot) int { return cmp.Compare(a.feature, b.feature) })
	}
	for i := 1; i < len(slots); i++ {
		slots[i].offset = slots[i-1].offset + uint32(len(j.bins[slots[i-1].feature].rows))
	}
	return slots
}

// grow finishes the trees whose roots hold global histograms, and adds them to the margins.
func (j *job) grow(ctx context.Context, roots []*node, s scales) ([]model.Tree, error) {
	u := j.newJudge(s)
	for _, root := range roots {
		for _, p := range root.histogram.sums[:len(j.bins[root.tree.slots[0].feature].rows)] {
			root.sum = root.sum.plus(p) // every row is in one bin of a feature, so the total needs no call
		}
		root.tree.tree[0] = j.leaf(root.sum, &u)
	}
	for level, depth := roots, 1; len(level) > 0; depth++ {
		families := j.splitLevel(level, &u, depth == j.MaxDepth)
		err := j.checkLevel(depth, 2*len(families))
		if err != nil {
			return nil, err
		}
		j.partitionLevel(families)
		if level, err = j.sumLevel(ctx, families, s); err != nil {
			return nil, err
		}
	}
	trees := make([]model.Tree, len(roots))
	for k, root := range roots {
		trees[k] = root.tree.tree
		if j.Subsample == 1 {
			j.finishTree(root.tree)
		}
	}
	if j.Subsample < 1 {
		j.apply(trees, j.train.blocks)
	}
	j.apply(trees, j.valid.blocks)
	return trees, nil
}

func (j *job) leaf(sum pair, u *judge) model.Node {
	if sum.h < u.leastH {
		return model.Node{}
	}
	// Adding 0 turns -0 into 0.
	return model.Node{Value: float32(u.value(sum)*j.LearningRate) + 0, Cover: float32(float64(sum.h) * u.hUnit)}
}

// splitLevel adds the best splits to the trees, and returns those whose children may be split in turn.
func (j *job) splitLevel(level []*node, u *judge, last bool) []*family {
	splits := make([]*split, len(level))
	parallel(j.Threads, len(level), func(_, i int) { splits[i] = j.bestSplit(level[i], u) })
	var families []*family
	for i, n := range level {
		if s, t := splits[i], n.tree; s != nil {
			left := &node{tree: t, index: int32(len(t.tree)), sum: s.left}
			right := &node{tree: t, index: left.index + 1, sum: n.sum.minus(s.left)}
			t.tree = append(t.tree, j.leaf(left.sum, u), j.leaf(right.sum, u))
			m := &t.tree[n.index]
			m.Left, m.Feature, m.Threshold, m.Right, m.MissingLeft = left.index, int32(s.feature), s.threshold, s.right, s.missingLeft
			m.Gain = float32(min(s.score-u.score(n.sum), math.MaxFloat32))
			if !last && max(left.sum.h, right.sum.h) >= 2*u.leastH {
				families = append(families, &family{n, left, right, j.bins[s.feature].sides(m)})
				continue
			}
		}
		j.spare, n.histogram = append(j.spare, n.histogram), nil
		n.tree.ends = append(n.tree.ends, n)
	}
	return families
}

func (j *job) partitionLevel(families []*family) {
	blocks := j.train.blocks
	if len(families) == 0 {
		return
	}
	for _, f := range families {
		f.left.spans, f.right.spans = make([]span, len(blocks)), make([]span, len(blocks))
	}
	parallel(j.Threads, len(blocks), func(_, i int) {
		var spare [blockRows]uint16
		for _, f := range families {
			n := f.parent
			column := blocks[i].column(int(n.tree.tree[n.index].Feature))
			middle := n.spans[i].from + int32(partition(n.rows(i, blocks[i]), spare[:], column, &f.sides))
			f.left.spans[i], f.right.spans[i] = span{n.spans[i].from, middle}, span{middle, n.spans[i].to}
		}
	})
}

// sumLevel gives the children their global histograms in one call: the lighter one's is summed, and the
// other's is what remains of the parent's.
func (j *job) sumLevel(ctx context.Context, families []*family, s scales) ([]*node, error) {
	if len(families) == 0 {
		return nil, nil
	}
	var level, lighter, heavier []*node
	for _, f := range families {
		children := []*node{f.left, f.right}
		light := bit(f.right.sum.h < f.left.sum.h)
		level, lighter, heavier = append(level, children...), append(lighter, children[light]), append(heavier, children[1-light])
	}
	j.buildHistograms(lighter)
	err := j.sum(ctx, &j.traffic.Histograms, func(p *packer) {
		for i, n := range lighter {
			j.walkHistogram(p, n.histogram, families[i].parent.histogram, n.tree.slots, s)
		}
	})
	parallel(j.Threads, len(families), func(_, i int) {
		heavier[i].histogram = families[i].parent.histogram
		heavier[i].histogram.subtract(lighter[i].histogram)
	})
	return level, err
}

// finishTree adds a tree to the training margins, starting from where growing it left the rows.
func (j *job) finishTree(t *growing) {
	r := j.newRouter(t.tree)
	parallel(j.Threads, len(j.train.blocks), func(_, i int) {
		b := j.train.blocks[i]
		for _, n := range t.ends {
			r.send(n.index, n.rows(i, b), nil, b, b.margins[t.output]) // an end is a leaf, or a split into two
		}
	})
}
