package tree

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// limits bound the values of a node and of all below it. A split on a monotone feature gives its
// children limits that do not overlap, so that no later split can undo its order.
type limits struct{ lower, upper float64 }

func (l limits) open() bool { return math.IsInf(l.lower, -1) && math.IsInf(l.upper, 1) }

func (l limits) clamp(value float64) float64 { return min(max(value, l.lower), l.upper) }

// divide returns the limits of two children with those values, split on a feature with that direction.
func (l limits) divide(direction int, leftValue, rightValue float64) (left, right limits) {
	middle := (l.clamp(leftValue) + l.clamp(rightValue)) / 2
	switch direction {
	case 1:
		return limits{l.lower, middle}, limits{middle, l.upper}
	case -1:
		return limits{middle, l.upper}, limits{l.lower, middle}
	}
	return l, l
}

// scoreWithin is the score of the best value within limits.
func (scorer *splitScorer) scoreWithin(p exactmath.Pair, l limits) float64 {
	value := scorer.value(p)
	if value >= l.lower && value <= l.upper {
		return scorer.score(p)
	}
	value = l.clamp(value)
	g, h := float64(p.G)*scorer.gUnit, float64(float64(p.H)*scorer.hUnit)+scorer.lambda
	return float64(-value * (float64(2*g) + float64(h*value)))
}

// constrained is the score of two children within limits, or -Inf if their values go against the direction.
func (scorer *splitScorer) constrained(left, right exactmath.Pair, l limits, direction int) float64 {
	if direction != 0 && float64(direction)*(scorer.value(right)-scorer.value(left)) < 0 {
		return math.Inf(-1)
	}
	return scorer.scoreWithin(left, l) + scorer.scoreWithin(right, l)
}
