package tree

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// minGain is the least that a split must gain, as in XGBoost.
const minGain = 1e-6

// A split is the best way found to divide a node.
type split struct {
	score       float64 // of the two children together
	left        exactmath.Pair
	largerRows  int64 // of the child with more, if rows are counted
	feature     int
	threshold   float32
	right       model.Set
	missingLeft bool
}

// A splitScorer scores sums of rows by how much a leaf for them lowers the loss.
type splitScorer struct {
	gUnit, hUnit, lambda float64
	leastH, leastRows    int64 // of a leaf
}

func (l *Learner) newScorer(s exactmath.Scales) splitScorer {
	leastH := int64(min(math.Ceil(l.params.MinChildWeight*s.H.Factor()), 1<<61))
	return splitScorer{gUnit: s.G.Unit(), hUnit: s.H.Unit(), lambda: l.params.Lambda, leastH: max(leastH, 1), leastRows: int64(l.params.MinLeafRows)}
}

func (scorer *splitScorer) value(p exactmath.Pair) float64 {
	return float64(-p.G) * scorer.gUnit / (float64(float64(p.H)*scorer.hUnit) + scorer.lambda)
}

func (scorer *splitScorer) score(p exactmath.Pair) float64 {
	g := float64(p.G) * scorer.gUnit
	return g * g / (float64(float64(p.H)*scorer.hUnit) + scorer.lambda)
}

// bestSplit returns the split with the highest gain, the first of equals, or nil if none is worth making.
func (l *Learner) bestSplit(n *node, scorer *splitScorer) *split {
	none := split{score: scorer.scoreWithin(n.sum, n.limits) + minGain, feature: -1}
	best := none
	if n.cuts == nil && n.tree.round.thinned {
		n.cuts = make([]cut, len(n.tree.slots))
	}
	var totalRows int64
	if n.histogram.rows != nil {
		for _, count := range n.histogram.rows[:len(l.bins[n.tree.slots[0].feature].Rows)] {
			totalRows += count
		}
	}
	var buffer [params.MaxBins]uint8
	for i, slot := range n.tree.slots {
		bins := &l.bins[slot.feature]
		missing := bins.Missing()
		sums := n.histogram.sums[slot.offset:][:missing+1]
		var rows []int64
		if n.histogram.rows != nil {
			rows = n.histogram.rows[slot.offset:][:missing+1]
		}
		order := buffer[:0]
		for bin, p := range sums[:missing] {
			order = append(order, uint8(bin))[:len(order)+exactmath.Bit(p.H != 0)]
		}
		if bins.Edges == nil {
			// The best division of categories is a cut in the order of their leaf values.
			slices.SortStableFunc(order, func(a, b uint8) int { return cmp.Compare(scorer.value(sums[a]), scorer.value(sums[b])) })
		}
		own, taken := best, -1
		if n.cuts != nil {
			own = none // thinning keeps each feature's own best cut
		}
		for _, missingLeft := range []bool{false, true}[:1+exactmath.Bit(sums[missing].H != 0)] {
			found := scorer.scan(&own, n, l.directions[slot.feature], sums, rows, totalRows, order, missingLeft)
			if found >= 0 {
				own.missingLeft, taken = missingLeft, found
			}
		}
		if n.cuts != nil && taken > 0 {
			n.cuts[i].best = taken
		}
		if own.score > best.score {
			best = own
			best.feature = int(slot.feature)
			best.cut(bins, order, taken, n.cuts != nil && n.cuts[i].merged)
		}
	}
	if best.feature < 0 {
		return nil
	}
	return &best
}

// scan moves the bins to the left side one by one. If that ever beats best, it returns how many were there.
func (scorer *splitScorer) scan(best *split, n *node, direction int, sums []exactmath.Pair, rows []int64, totalRows int64, order []uint8, missingLeft bool) (taken int) {
	total, free := n.sum, direction == 0 && n.limits.open()
	var left exactmath.Pair
	var leftRows int64
	if missingLeft {
		left = sums[len(sums)-1]
		if rows != nil {
			leftRows = rows[len(rows)-1]
		}
	}
	taken = -1
	for i, bin := range order {
		right := total.Minus(left)
		if left.H >= scorer.leastH && right.H >= scorer.leastH && (rows == nil || min(leftRows, totalRows-leftRows) >= scorer.leastRows) {
			score := scorer.score(left) + scorer.score(right)
			if score > best.score && !free { // a constraint can only lower it
				score = scorer.constrained(left, right, n.limits, direction)
			}
			if score > best.score {
				best.score = score
				best.left = left
				best.largerRows = max(leftRows, totalRows-leftRows)
				taken = i
			}
		}
		left = left.Plus(sums[bin])
		if rows != nil {
			leftRows += rows[bin]
		}
	}
	return taken
}

// cut says in the model's terms that the first taken bins of order go left.
func (s *split) cut(b *binning.Bins, order []uint8, taken int, merged bool) {
	s.threshold, s.right = 0, model.Set{}
	switch {
	case b.Edges == nil:
		for category := range uint8(b.Missing()) {
			// A category without rows here goes the way of a missing one.
			if i := slices.Index(order, category); i >= taken || i < 0 && !s.missingLeft {
				s.right.Add(category)
			}
		}
	case taken == 0:
		s.threshold = b.Edges[0] // only missing values go left
	case merged:
		s.threshold = b.Edges[order[taken-1]+1] // the bins that look empty belong to the next group
	default:
		s.threshold = b.Edges[(int(order[taken-1])+int(order[taken])+1)/2] // midway through any empty bins
	}
}
