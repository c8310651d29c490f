// Package tree grows a round's trees from histograms that are summed over all parties.
package tree

import (
	"context"
	"math"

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
	spare, scratch  []*histogram
	words           [][]int64 // by thread, for a narrow layout
}

// NewLearner returns a learner that reads the blocks' gradients, and keeps their margins up to date.
func NewLearner(p params.Params, bins []binning.Bins, blocks []*block.State, threads int) *Learner {
	l := &Learner{params: p, bins: bins, blocks: blocks, threads: threads, rowBits: make([][]uint8, len(bins))}
	l.words = make([][]int64, max(threads, 1))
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
	blocks  []*block.State // with the round's gradients, and its order of the rows
	scales  exactmath.Scales
	thinned bool // deeper levels merge their bins
	spans   []span
	first   []*node // of as many outputs as fit the budget, with their histograms
}

// A treeBuilder holds one of a round's trees. As many as fit the budget grow in the same calls.
type treeBuilder struct {
	round  *Roots
	output int
	slots  []slot // the features that it may split on
	tree   model.Tree
	ends   []*node // the nodes below which the rows have not been partitioned
}

// A node is one whose rows are known.
type node struct {
	tree      *treeBuilder
	index     int32
	depth     int
	spans     []span         // for each block, its rows within the block's order
	sum       exactmath.Pair // over all parties
	limits    limits
	histogram *histogram
	cuts      []cut // by slot, if the round is thinned
}

type span struct{ from, to int32 }

// rows returns the node's rows in one block.
func (n *node) rows(i int) []uint16 {
	return n.tree.round.blocks[i].Order[n.tree.output][n.spans[i].from:n.spans[i].to]
}

// size counts this party's rows.
func (n *node) size() (rows int) {
	for _, s := range n.spans {
		rows += int(s.to - s.from)
	}
	return rows
}

// Start starts a round's trees, whose gradients have those scales, and builds this party's histograms of the first roots.
func (l *Learner) Start(round, outputs int, s exactmath.Scales) *Roots {
	r := l.newRoots(round, outputs, l.blocks, s)
	r.first = l.buildRoots(r, 0, l.batch(0))
	return r
}

func (l *Learner) newRoots(round, outputs int, blocks []*block.State, s exactmath.Scales) *Roots {
	r := &Roots{outputs: outputs, blocks: blocks, scales: s, spans: make([]span, len(blocks))}
	r.salt = block.Mix(block.Mix(uint64(l.params.Seed)) + uint64(round))
	parallel.For(l.threads, len(blocks), func(_, i int) { r.spans[i].to = sample(blocks[i], r.salt, l.params.Subsample) })
	return r
}

// buildRoots returns at most that many roots, from an output on, with this party's histograms.
func (l *Learner) buildRoots(r *Roots, from, most int) (roots []*node) {
	for k := from; k < min(r.outputs, from+most); k++ {
		tree := &treeBuilder{round: r, output: k, slots: l.sampleFeatures(block.Mix(r.salt + uint64(k))), tree: make(model.Tree, 1)}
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

// Grow finishes the round whose first roots have been summed, and adds its trees to the training margins.
func (l *Learner) Grow(ctx context.Context, agg *aggregate.Aggregator, r *Roots, s exactmath.Scales) ([]model.Tree, error) {
	var trees []model.Tree
	for roots := r.first; ; {
		if err := l.growBelow(ctx, agg, l.splitRoots(roots, s), s); err != nil {
			return nil, err
		}
		for _, root := range roots {
			l.addTree(root.tree, root.tree.ends, l.blocks)
			trees = append(trees, levelOrder(root.tree.tree))
		}
		if len(trees) == r.outputs {
			return trees, nil
		}
		roots = l.buildRoots(r, len(trees), l.batch(0))
		err := agg.Sum(ctx, aggregate.Histograms, func(p *aggregate.Packer) { l.walkRoots(p, roots, s) })
		if err != nil {
			return nil, err
		}
	}
}

// blockBins is about how many bins make a call of their own worth its cost.
const blockBins = 12_000

// growBelow grows all that lies below some splits of one depth.
//
// A level goes in blocks, each sent as soon as it is built. Subtrees do not depend on each other, so where
// memory allows, a block's children follow it without waiting for the rest of its level.
func (l *Learner) growBelow(ctx context.Context, agg *aggregate.Aggregator, parents []*splitNode, s exactmath.Scales) error {
	for len(parents) > 0 {
		depth := parents[0].left.depth
		n := min(l.batch(depth), len(parents))
		eager := l.fits(n, depth)
		var later []*splitNode
		for queue := l.sendBlocks(ctx, agg, parents[:n], agg.InFlight(), s); len(queue) > 0; queue = queue[1:] {
			if err := queue[0].sum.Wait(ctx); err != nil {
				return err
			}
			splits := l.splitChildren(queue[0].parents, s)
			if eager {
				queue = append(queue, l.sendBlocks(ctx, agg, splits, queue[0].calls, s)...)
			} else {
				later = append(later, splits...)
			}
		}
		if err := l.growBelow(ctx, agg, later, s); err != nil {
			return err
		}
		parents = parents[n:]
	}
	return nil
}

// A levelBlock is part of a level, on its way.
type levelBlock struct {
	parents []*splitNode
	sum     *aggregate.Pending
	calls   int // its share of those that can travel at once, for the levels below it
}

// sendBlocks sends the histograms of the splits' children, in at most that many calls.
func (l *Learner) sendBlocks(ctx context.Context, agg *aggregate.Aggregator, parents []*splitNode, calls int, s exactmath.Scales) (sent []levelBlock) {
	blocks := min((len(parents)*l.histogramBins+blockBins-1)/blockBins, len(parents), calls)
	for i := range blocks {
		b := levelBlock{parents: parents[i*len(parents)/blocks : (i+1)*len(parents)/blocks], calls: calls / blocks}
		walk := l.buildChildren(b.parents, s)
		if b.calls == agg.InFlight() { // there is nothing to do while it travels
			b.sum = agg.Queue(aggregate.Histograms, walk)
		} else {
			b.sum = agg.Start(ctx, aggregate.Histograms, walk)
		}
		sent = append(sent, b)
	}
	return sent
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
