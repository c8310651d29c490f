package tree

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A splitNode is a node that has been split, with its children.
type splitNode struct {
	parent      *node
	left, right *node
	sides       sides
}

// lighterFirst returns the child whose histogram is summed, and then the one that has what remains of the parent's.
func (f *splitNode) lighterFirst() (lighter, heavier *node) {
	if f.right.sum.H < f.left.sum.H {
		return f.right, f.left
	}
	return f.left, f.right
}

func (l *Learner) leaf(n *node, scorer *splitScorer) model.Node {
	if n.sum.H < scorer.leastH {
		return model.Node{}
	}
	value := n.limits.clamp(scorer.value(n.sum)) * l.params.LearningRate
	cover := min(float64(n.sum.H)*scorer.hUnit, math.MaxFloat32)
	return model.Node{Value: float32(value) + 0, Cover: float32(cover)} // adding 0 turns -0 into 0
}

// splitRoots is [Learner.splitLevel] for roots whose histograms have been summed.
func (l *Learner) splitRoots(roots []*node, s exactmath.Scales) []*splitNode {
	scorer := l.newScorer(s)
	for _, root := range roots {
		for _, p := range root.histogram.sums[:len(l.bins[root.tree.slots[0].feature].Rows)] {
			root.sum = root.sum.Plus(p) // every row is in one bin of a feature, so the total needs no call
		}
		root.tree.tree[0] = l.leaf(root, &scorer)
	}
	return l.splitLevel(roots, &scorer)
}

// splitChildren is [Learner.splitLevel] for the children of splits, once the lighter ones' histograms have been summed.
func (l *Learner) splitChildren(parents []*splitNode, s exactmath.Scales) []*splitNode {
	parallel.For(l.threads, len(parents), func(_, i int) {
		lighter, heavier := parents[i].lighterFirst()
		heavier.histogram = parents[i].parent.histogram
		heavier.histogram.subtract(lighter.histogram)
	})
	var level []*node
	for _, f := range parents {
		level = append(level, f.left, f.right)
	}
	scorer := l.newScorer(s)
	return l.splitLevel(level, &scorer)
}

// splitLevel adds the best splits to the trees, and returns those whose children may be split in turn.
func (l *Learner) splitLevel(level []*node, scorer *splitScorer) []*splitNode {
	splits := make([]*split, len(level))
	parallel.For(l.threads, len(level), func(_, i int) { splits[i] = l.bestSplit(level[i], scorer) })
	var parents []*splitNode
	for i, n := range level {
		if s, t := splits[i], n.tree; s != nil {
			left := &node{tree: t, index: int32(len(t.tree)), depth: n.depth + 1, sum: s.left}
			right := &node{tree: t, index: left.index + 1, depth: left.depth, sum: n.sum.Minus(s.left)}
			left.limits, right.limits = n.limits.divide(l.directions[s.feature], scorer.value(left.sum), scorer.value(right.sum))
			t.tree = append(t.tree, l.leaf(left, scorer), l.leaf(right, scorer))
			m := &t.tree[n.index]
			m.Left = left.index
			m.Feature = int32(s.feature)
			m.Threshold = s.threshold
			m.Right = s.right
			m.MissingLeft = s.missingLeft
			m.Gain = float32(min(s.score-scorer.scoreWithin(n.sum, n.limits), math.MaxFloat32))
			if left.depth < l.params.MaxDepth && max(left.sum.H, right.sum.H) >= 2*scorer.leastH && (scorer.leastRows == 1 || s.largerRows/2 >= scorer.leastRows) {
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
	for _, f := range parents {
		f.left.spans, f.right.spans = make([]span, len(blocks)), make([]span, len(blocks))
	}
	parallel.For(l.threads, len(blocks), func(_, i int) {
		var spare [block.MaxRows]uint16
		for _, f := range parents {
			n := f.parent
			column := blocks[i].Column(int(n.tree.tree[n.index].Feature))
			middle := n.spans[i].from + int32(partition(n.rows(i), spare[:], column, &f.sides))
			f.left.spans[i], f.right.spans[i] = span{n.spans[i].from, middle}, span{middle, n.spans[i].to}
		}
	})
}

// buildChildren builds this party's histograms of the splits' lighter children, and returns the walk that sums them.
func (l *Learner) buildChildren(parents []*splitNode, s exactmath.Scales) func(*aggregate.Packer) {
	l.partitionLevel(parents)
	lighter := make([]*node, len(parents))
	for i, f := range parents {
		lighter[i], _ = f.lighterFirst()
	}
	l.buildHistograms(lighter)
	if parents[0].parent.tree.round.thinned {
		parallel.For(l.threads, len(parents), func(_, i int) { l.thin(parents[i], lighter[i].histogram) })
	}
	return func(p *aggregate.Packer) {
		for i, n := range lighter {
			l.walkHistogram(p, n.histogram, parents[i].parent.histogram, n.tree.slots, s)
		}
	}
}

// addTree adds a tree to the blocks' margins. Its sampled rows have reached those nodes, each a leaf or a split into two.
func (l *Learner) addTree(t *treeBuilder, reached []*node, blocks []*block.State) {
	if l.params.Subsample < 1 {
		l.apply(t.tree, t.output, blocks)
		return
	}
	r := l.newRouter(t.tree)
	parallel.For(l.threads, len(blocks), func(_, i int) {
		for _, n := range reached {
			r.send(n.index, n.rows(i), nil, blocks[i], blocks[i].Margins[t.output])
		}
	})
}
