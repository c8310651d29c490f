package tree

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A Draft is a round's trees, growing a level at a time beside those of other rounds. Their shapes come from gradients
// at provisional margins. Their values are provisional too, until [Draft.Finish] takes them from the true gradients.
type Draft struct {
	*Roots
	learner    *Learner
	leafScales exactmath.Scales // of the true gradients
	depth      int              // of the nodes whose values are known
	parents    []*splitNode     // whose children's histograms are on their way
	sum        *aggregate.Pending
	exact      [][]exactmath.Pair // by output and node, the sums of the true gradients
}

// StartDraft sends the roots of a round whose gradients are in the blocks. It uses those until it is finished.
func (l *Learner) StartDraft(ctx context.Context, agg *aggregate.Aggregator, round, outputs int, blocks []*block.State, s exactmath.Scales) *Draft {
	d := &Draft{Roots: l.newRoots(round, outputs, blocks, s), learner: l}
	d.thinned = true
	d.first = l.buildRoots(d.Roots, 0, outputs)
	d.sum = agg.Start(ctx, aggregate.Histograms, func(p *aggregate.Packer) { l.walkRoots(p, d.first, s) })
	return d
}

// Blocks returns those that it was started with.
func (d *Draft) Blocks() []*block.State { return d.blocks }

// Wait waits for the sum that was last sent.
func (d *Draft) Wait(ctx context.Context) error { return d.sum.Wait(ctx) }

// Deepen splits the level that has been waited for, and sends the next one, if there is any.
func (d *Draft) Deepen(ctx context.Context, agg *aggregate.Aggregator) {
	l := d.learner
	if d.depth == 0 {
		d.parents = l.splitRoots(d.first, d.scales)
	} else {
		d.parents = l.splitChildren(d.parents, d.scales)
	}
	d.depth++
	if len(d.parents) > 0 {
		d.sum = agg.Start(ctx, aggregate.Histograms, l.buildChildren(d.parents, d.scales))
	}
}

// AddTo adds to each row's margins the provisional values of the nodes that it has reached.
func (d *Draft) AddTo(blocks []*block.State) {
	reached := make([][]*node, d.outputs)
	for _, f := range d.parents {
		k := f.parent.tree.output
		reached[k] = append(reached[k], f.left, f.right)
	}
	for k, root := range d.first {
		d.learner.addTree(root.tree, append(reached[k], root.tree.ends...), blocks)
	}
}

// SendLeaves sums the learner's own gradients by leaf, once the trees have their shapes. Rows are those of all parties.
func (d *Draft) SendLeaves(ctx context.Context, agg *aggregate.Aggregator, s exactmath.Scales, rows int64) {
	l := d.learner
	d.leafScales = s
	for _, root := range d.first {
		t := root.tree
		sums := make([]exactmath.Pair, len(t.tree))
		parallel.For(l.threads, len(t.ends), func(_, i int) { l.sumLeaves(sums, t.ends[i]) })
		d.exact = append(d.exact, sums)
	}
	width := exactmath.BitsFor(rows)
	d.sum = agg.Start(ctx, aggregate.Histograms, func(p *aggregate.Packer) {
		for k, root := range d.first {
			for i, n := range root.tree.tree {
				if n.Left == 0 {
					p.Pair(&d.exact[k][i], width+s.G.RowBits(), width+s.H.RowBits())
				}
			}
		}
	})
}

// sumLeaves takes a node that is a leaf, or a split into two.
func (l *Learner) sumLeaves(sums []exactmath.Pair, n *node) {
	m := &n.tree.tree[n.index]
	var s sides
	if m.Left != 0 {
		s = sidesOf(m, &l.bins[m.Feature])
	}
	var all, right exactmath.Pair
	for i, b := range l.blocks {
		column, gradients := b.Column(int(m.Feature)), b.Gradients[n.tree.output]
		for _, row := range n.rows(i) {
			p, side := gradients[row], int64(s[column[row]])
			all = all.Plus(p)
			right = right.Plus(exactmath.Pair{G: side * p.G, H: side * p.H})
		}
	}
	if m.Left == 0 {
		sums[n.index] = all
	} else {
		sums[m.Left], sums[m.Left+1] = all.Minus(right), right
	}
}

// Finish follows the wait for the leaves' sums. It adds the trees to the training margins, and
// returns them with their nodes' provisional values.
func (d *Draft) Finish() (trees []model.Tree, provisional [][]float32) {
	l := d.learner
	scorer := l.newScorer(d.leafScales)
	for k, root := range d.first {
		t := root.tree
		var values []float32
		for _, n := range levelOrder(t.tree) {
			values = append(values, n.Value)
		}
		l.refit(t.tree, d.exact[k], root.limits, &scorer)
		l.addTree(t, t.ends, l.blocks)
		trees, provisional = append(trees, levelOrder(t.tree)), append(provisional, values)
	}
	return trees, provisional
}

// refit gives every node the value that the sums of its leaves call for.
func (l *Learner) refit(t model.Tree, sums []exactmath.Pair, root limits, scorer *splitScorer) {
	for i, n := range slices.Backward(t) {
		switch {
		case n.Left != 0:
			sums[i] = sums[n.Left].Plus(sums[n.Left+1])
		case i > 0:
			sums[i].H = max(sums[i].H, scorer.leastH) // it had that much when the split was chosen
		}
	}
	all := make([]limits, len(t))
	all[0] = root
	for i, n := range t {
		leaf := l.leaf(&node{sum: sums[i], limits: all[i]}, scorer)
		t[i].Value, t[i].Cover = leaf.Value, leaf.Cover
		if n.Left != 0 {
			all[n.Left], all[n.Left+1] = all[i].divide(l.directions[n.Feature], scorer.value(sums[n.Left]), scorer.value(sums[n.Left+1]))
		}
	}
}

// AsDrafted returns a finished tree as it stood when it had reached a depth.
func AsDrafted(t model.Tree, provisional []float32, depth int) model.Tree {
	t = slices.Clone(t)
	depths := make([]int, len(t))
	for i, n := range t {
		t[i].Value = provisional[i]
		if depths[i] == depth {
			t[i].Left = 0
		} else if n.Left != 0 {
			depths[n.Left], depths[n.Left+1] = depths[i]+1, depths[i]+1
		}
	}
	return t
}
