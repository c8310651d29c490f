// Package tree grows a round's trees from histograms that are summed over all parties.
package tree

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A Learner grows one model's trees.
type Learner struct {
	params  params.Params
	bins    []binning.Bins // by feature
	blocks  []*block.State // of the training rows
	threads int

	maxStep    float64
	directions []int // by feature

	rowBits         [][]uint8 // by feature and bin, the width of its rows over all parties
	histogramBins   int
	histogramsInUse int
	hessianBits     uint // of one row, in this round
	spare, scratch  []*histogram
}

// NewLearner returns a learner that reads the blocks' gradients, and keeps their margins up to date.
func NewLearner(p params.Params, bins []binning.Bins, blocks []*block.State, threads int) *Learner {
	l := &Learner{params: p, bins: bins, blocks: blocks, threads: threads, rowBits: make([][]uint8, len(bins))}
	l.maxStep, l.directions = math.Inf(1), make([]int, len(bins))
	for f, feature := range bins {
		for _, rows := range feature.Rows {
			l.rowBits[f] = append(l.rowBits[f], uint8(exactmath.BitsFor(rows)))
		}
		l.histogramBins += len(feature.Rows)
	}
	return l
}

// Constrain limits each leaf's value, before the learning rate, and makes the trees follow the features' directions.
func (l *Learner) Constrain(maxStep float64, features []model.Feature) {
	l.maxStep = maxStep
	for f, feature := range features {
		l.directions[f] = feature.Direction
	}
}

// Roots are the starts of a round's trees.
type Roots struct {
	outputs int
	salt    uint64
	spans   []span
	first   []*node // of as many outputs as fit the budget, with their histograms
}

// A treeBuilder holds one of a round's trees. As many as fit the budget grow in the same calls.
type treeBuilder struct {
	output int
	slots  []slot // the features that it may split on
	tree   model.Tree
	ends   []*node // the nodes below which the rows have not been partitioned
}

// A node is one whose rows are known.
type node struct {
	tree      *treeBuilder
	index     int32
	spans     []span         // for each block, its rows within the block's order
	sum       exactmath.Pair // over all parties
	limits    limits
	histogram *histogram
}

type span struct{ from, to int32 }

func (n *node) rows(i int, b *block.State) []uint16 {
	return b.Order[n.tree.output][n.spans[i].from:n.spans[i].to]
}

// size counts this party's rows.
func (n *node) size() (rows int) {
	for _, s := range n.spans {
		rows += int(s.to - s.from)
	}
	return rows
}

// A splitNode is a node that has been split, with its children.
type splitNode struct {
	parent      *node
	left, right *node
	sides       sides
}

// Start starts a round's trees, whose gradients have those scales, and builds this party's histograms of the first roots.
func (l *Learner) Start(round, outputs int, s exactmath.Scales) *Roots {
	l.hessianBits = s.H.RowBits()
	r := &Roots{outputs: outputs, salt: block.Mix(block.Mix(uint64(l.params.Seed)) + uint64(round)), spans: make([]span, len(l.blocks))}
	parallel.For(l.threads, len(r.spans), func(_, i int) { r.spans[i].to = sample(l.blocks[i], r.salt, l.params.Subsample) })
	r.first = l.buildRoots(r, 0)
	return r
}

// buildRoots returns a batch of roots, from an output on, with this party's histograms.
func (l *Learner) buildRoots(r *Roots, from int) (roots []*node) {
	for k := from; k < min(r.outputs, from+l.batch(0)); k++ {
		tree := &treeBuilder{output: k, slots: l.sampleFeatures(block.Mix(r.salt + uint64(k))), tree: make(model.Tree, 1)}
		roots = append(roots, &node{tree: tree, spans: r.spans, limits: limits{-l.maxStep, l.maxStep}})
	}
	l.buildHistograms(roots)
	return roots
}

// WalkRoots visits the first roots' histograms, to sum them. Roots may be nil.
func (l *Learner) WalkRoots(p *aggregate.Packer, r *Roots, s exactmath.Scales) {
	if r != nil {
		l.walkRoots(p, r.first, s)
	}
}

func (l *Learner) walkRoots(p *aggregate.Packer, roots []*node, s exactmath.Scales) {
	for _, root := range roots {
		l.walkHistogram(p, root.histogram, nil, root.tree.slots, s)
	}
}

// sample puts the rows that this round learns from into each output's order, and counts them.
func sample(b *block.State, salt uint64, share float64) int32 {
	order, n := b.Order[0], 0
	if share == 1 && b.Weights == nil {
		n = copy(order, everyRow[:])
	} else {
		limit := uint64(share * (1 << 53))
		for row := range b.Rows {
			order[n] = uint16(row)
			n += exactmath.Bit(b.Weight(row) > 0) & exactmath.Bit(share == 1 || block.Mix(b.Hashes[row]^salt)>>11 < limit)
		}
	}
	for _, other := range b.Order[1:] {
		copy(other, order[:n])
	}
	return int32(n)
}

func (l *Learner) sampleFeatures(salt uint64) []slot {
	slots := make([]slot, len(l.bins))
	for f := range slots {
		slots[f].feature = uint32(f)
	}
	if l.params.Colsample < 1 {
		slices.SortFunc(slots, func(a, b slot) int {
			return cmp.Compare(block.Mix(salt^uint64(a.feature)), block.Mix(salt^uint64(b.feature)))
		})
		slots = slots[:max(int(l.params.Colsample*float64(len(slots))), 1)]
		slices.SortFunc(slots, func(a, b slot) int { return cmp.Compare(a.feature, b.feature) })
	}
	for i := 1; i < len(slots); i++ {
		slots[i].offset = slots[i-1].offset + uint32(len(l.bins[slots[i-1].feature].Rows))
	}
	return slots
}

// Grow finishes the round whose first roots have been summed, and adds its trees to the training margins.
func (l *Learner) Grow(ctx context.Context, agg *aggregate.Aggregator, r *Roots, s exactmath.Scales) ([]model.Tree, error) {
	var trees []model.Tree
	for roots := r.first; ; {
		grown, err := l.growTrees(ctx, agg, roots, s)
		if err != nil {
			return nil, err
		}
		trees = append(trees, grown...)
		if len(trees) == r.outputs {
			break
		}
		roots = l.buildRoots(r, len(trees))
		err = agg.Sum(ctx, aggregate.Histograms, func(p *aggregate.Packer) { l.walkRoots(p, roots, s) })
		if err != nil {
			return nil, err
		}
	}
	if l.params.Subsample < 1 {
		l.Apply(trees, l.blocks)
	}
	return trees, nil
}

func (l *Learner) growTrees(ctx context.Context, agg *aggregate.Aggregator, roots []*node, s exactmath.Scales) (trees []model.Tree, err error) {
	scorer := l.newScorer(s)
	for _, root := range roots {
		for _, p := range root.histogram.sums[:len(l.bins[root.tree.slots[0].feature].Rows)] {
			root.sum = root.sum.Plus(p) // every row is in one bin of a feature, so the total needs no call
		}
		root.tree.tree[0] = l.leaf(root, &scorer)
	}
	if err := l.growNodes(ctx, agg, roots, 0, s); err != nil {
		return nil, err
	}
	for _, root := range roots {
		if l.params.Subsample == 1 {
			l.finishTree(root.tree)
		}
		trees = append(trees, levelOrder(root.tree.tree))
	}
	return trees, nil
}

// growNodes grows all that lies below some nodes of one depth, whose histograms have been summed.
func (l *Learner) growNodes(ctx context.Context, agg *aggregate.Aggregator, nodes []*node, depth int, s exactmath.Scales) error {
	scorer := l.newScorer(s)
	parents := l.splitLevel(nodes, &scorer, depth+1 == l.params.MaxDepth)
	l.partitionLevel(parents)
	for len(parents) > 0 {
		n := min(l.batch(depth+1), len(parents))
		children, err := l.sumLevel(ctx, agg, parents[:n], s)
		if err != nil {
			return err
		}
		if err := l.growNodes(ctx, agg, children, depth+1, s); err != nil {
			return err
		}
		parents = parents[n:]
	}
	return nil
}

// levelOrder numbers a tree's nodes level by level, whatever the order in which they were grown.
func levelOrder(t model.Tree) model.Tree {
	ordered := append(make(model.Tree, 0, len(t)), t[0])
	for i := 0; i < len(ordered); i++ {
		if left := ordered[i].Left; left != 0 {
			ordered[i].Left = int32(len(ordered))
			ordered = append(ordered, t[left], t[left+1])
		}
	}
	return ordered
}

func (l *Learner) leaf(n *node, scorer *splitScorer) model.Node {
	if n.sum.H < scorer.leastH {
		return model.Node{}
	}
	value := n.limits.clamp(scorer.value(n.sum)) * l.params.LearningRate
	cover := min(float64(n.sum.H)*scorer.hUnit, math.MaxFloat32)
	return model.Node{Value: float32(value) + 0, Cover: float32(cover)} // adding 0 turns -0 into 0
}

// splitLevel adds the best splits to the trees, and returns those whose children may be split in turn.
func (l *Learner) splitLevel(level []*node, scorer *splitScorer, last bool) []*splitNode {
	splits := make([]*split, len(level))
	parallel.For(l.threads, len(level), func(_, i int) { splits[i] = l.bestSplit(level[i], scorer) })
	var parents []*splitNode
	for i, n := range level {
		if s, t := splits[i], n.tree; s != nil {
			left := &node{tree: t, index: int32(len(t.tree)), sum: s.left}
			right := &node{tree: t, index: left.index + 1, sum: n.sum.Minus(s.left)}
			left.limits, right.limits = n.limits.divide(l.directions[s.feature], scorer.value(left.sum), scorer.value(right.sum))
			t.tree = append(t.tree, l.leaf(left, scorer), l.leaf(right, scorer))
			m := &t.tree[n.index]
			m.Left = left.index
			m.Feature = int32(s.feature)
			m.Threshold = s.threshold
			m.Right = s.right
			m.MissingLeft = s.missingLeft
			m.Gain = float32(min(s.score-scorer.scoreWithin(n.sum, n.limits), math.MaxFloat32))
			if !last && max(left.sum.H, right.sum.H) >= 2*scorer.leastH && (scorer.leastRows == 1 || s.largerRows/2 >= scorer.leastRows) {
				parents = append(parents, &splitNode{n, left, right, sidesOf(m, &l.bins[s.feature])})
				continue
			}
		}
		l.spare = append(l.spare, n.histogram)
		l.histogramsInUse--
		n.histogram = nil
		n.tree.ends = append(n.tree.ends, n)
	}
	return parents
}

func (l *Learner) partitionLevel(parents []*splitNode) {
	blocks := l.blocks
	if len(parents) == 0 {
		return
	}
	for _, f := range parents {
		f.left.spans, f.right.spans = make([]span, len(blocks)), make([]span, len(blocks))
	}
	parallel.For(l.threads, len(blocks), func(_, i int) {
		var spare [block.MaxRows]uint16
		for _, f := range parents {
			n := f.parent
			column := blocks[i].Column(int(n.tree.tree[n.index].Feature))
			middle := n.spans[i].from + int32(partition(n.rows(i, blocks[i]), spare[:], column, &f.sides))
			f.left.spans[i], f.right.spans[i] = span{n.spans[i].from, middle}, span{middle, n.spans[i].to}
		}
	})
}

// sumLevel gives the children their global histograms in one call: the lighter one's is summed, and the
// other's is what remains of the parent's.
func (l *Learner) sumLevel(ctx context.Context, agg *aggregate.Aggregator, parents []*splitNode, s exactmath.Scales) ([]*node, error) {
	var level, lighter, heavier []*node
	for _, f := range parents {
		children := []*node{f.left, f.right}
		light := exactmath.Bit(f.right.sum.H < f.left.sum.H)
		level = append(level, children...)
		lighter = append(lighter, children[light])
		heavier = append(heavier, children[1-light])
	}
	l.buildHistograms(lighter)
	err := agg.Sum(ctx, aggregate.Histograms, func(p *aggregate.Packer) {
		for i, n := range lighter {
			l.walkHistogram(p, n.histogram, parents[i].parent.histogram, n.tree.slots, s)
		}
	})
	parallel.For(l.threads, len(parents), func(_, i int) {
		heavier[i].histogram = parents[i].parent.histogram
		heavier[i].histogram.subtract(lighter[i].histogram)
	})
	return level, err
}

// finishTree adds a tree to the training margins, starting from where growing it left the rows.
func (l *Learner) finishTree(t *treeBuilder) {
	r := l.newRouter(t.tree)
	parallel.For(l.threads, len(l.blocks), func(_, i int) {
		b := l.blocks[i]
		for _, n := range t.ends {
			r.send(n.index, n.rows(i, b), nil, b, b.Margins[t.output]) // an end is a leaf, or a split into two
		}
	})
}
