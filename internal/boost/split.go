package boost

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// minGain is the least that a split must gain, as in XGBoost.
const minGain = 1e-6

// A split is the best way found to divide a node.
type split struct {
	score       float64 // of the two children together
	left        pair
	feature     int
	threshold   float32
	right       model.Set
	missingLeft bool
}

// A judge scores sums of rows by how much a leaf for them lowers the loss.
type judge struct {
	gUnit, hUnit, lambda float64
	leastH, leastRows    int64 // of a leaf
}

func (j *job) newJudge(s scales) judge {
	leastH := int64(min(math.Ceil(j.MinChildWeight*s.H.factor()), 1<<61))
	return judge{gUnit: s.G.unit(), hUnit: s.H.unit(), lambda: j.Lambda, leastH: max(leastH, 1), leastRows: int64(j.MinLeafRows)}
}

func (u *judge) value(p pair) float64 {
	return float64(-p.g) * u.gUnit / (float64(float64(p.h)*u.hUnit) + u.lambda)
}

func (u *judge) score(p pair) float64 {
	g := float64(p.g) * u.gUnit
	return g * g / (float64(float64(p.h)*u.hUnit) + u.lambda)
}

// bestSplit returns the split with the highest gain, the first of equals, or nil if none is worth making.
func (j *job) bestSplit(n *node, u *judge) *split {
	best := split{score: u.score(n.sum) + minGain, feature: -1}
	var buffer [maxBins]uint8
	for _, slot := range n.tree.slots {
		binning := &j.bins[slot.feature]
		missing := binning.missing()
		sums := n.histogram.sums[slot.offset:][:missing+1]
		var rows []int64
		if n.histogram.rows != nil {
			rows = n.histogram.rows[slot.offset:][:missing+1]
		}
		order := buffer[:0]
		for bin, p := range sums[:missing] {
			order = append(order, uint8(bin))[:len(order)+bit(p.h != 0)]
		}
		if binning.edges == nil {
			// The best division of categories is a cut in the order of their leaf values.
			slices.SortStableFunc(order, func(a, b uint8) int { return cmp.Compare(u.value(sums[a]), u.value(sums[b])) })
		}
		for _, missingLeft := range []bool{false, true}[:1+bit(sums[missing].h != 0)] {
			if taken := u.scan(&best, n.sum, sums, rows, order, missingLeft); taken >= 0 {
				best.feature, best.missingLeft = int(slot.feature), missingLeft
				best.cut(binning, order, taken)
			}
		}
	}
	if best.feature < 0 {
		return nil
	}
	return &best
}

// scan moves the bins to the left side one by one. If that ever beats best, it returns how many were there.
func (u *judge) scan(best *split, total pair, sums []pair, rows []int64, order []uint8, missingLeft bool) (taken int) {
	var left pair
	var leftRows, totalRows int64
	for _, n := range rows {
		totalRows += n
	}
	if missingLeft {
		if left = sums[len(sums)-1]; rows != nil {
			leftRows = rows[len(rows)-1]
		}
	}
	taken = -1
	for i, bin := range order {
		right := total.minus(left)
		if left.h >= u.leastH && right.h >= u.leastH && (rows == nil || min(leftRows, totalRows-leftRows) >= u.leastRows) {
			if score := u.score(left) + u.score(right); score > best.score {
				best.score, best.left, taken = score, left, i
			}
		}
		if left = left.plus(sums[bin]); rows != nil {
			leftRows += rows[bin]
		}
	}
	return taken
}

// cut says in the model's terms that the first taken bins of order go left.
func (s *split) cut(b *binning, order []uint8, taken int) {
	s.threshold, s.right = 0, model.Set{}
	switch {
	case b.edges == nil:
		for category := range uint8(b.missing()) {
			// A category without rows here goes the way of a missing one.
			if i := slices.Index(order, category); i >= taken || i < 0 && !s.missingLeft {
				s.right.Add(category)
			}
		}
	case taken == 0:
		s.threshold = b.edges[0] // only missing values go left
	default:
		s.threshold = b.edges[(int(order[taken-1])+int(order[taken])+1)/2] // midway through any empty bins
	}
}
