package xgboost

import (
	"context"
	"math"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge"
)

// Layout describes the histogram of one node of the matrix in training.
type Layout struct {
	Bins int // of all columns
	// FirstBins counts the bins of the first column, or is 0 if some row misses a value.
	FirstBins int
}

// trainingSums makes the float64 sums of one training run.
type trainingSums struct {
	comm   *communicator.Comm
	summer *bridge.Summer
	layout Layout
	// These are the totals of the first column in the call before, if that was one node's histogram.
	haveTotals bool
	own, all   totals
}

type totals struct{ gradient, hessian float64 }

func newTrainingSums(comm *communicator.Comm, layout Layout) *trainingSums {
	return &trainingSums{comm: comm, summer: bridge.NewSummer(comm), layout: layout}
}

func (t *trainingSums) nextRound() {
	t.summer.NextRound()
	t.haveTotals = false
}

func (t *trainingSums) sum(ctx context.Context, values []float64) error {
	afterNode, nodeSize := t.haveTotals, 2*t.layout.Bins
	t.haveTotals = false
	switch {
	case afterNode && t.areRootTotals(values):
		values[0], values[1] = t.all.gradient, t.all.hessian
		return nil
	case nodeSize == 0 || len(values)%nodeSize != 0:
		return communicator.Allreduce(ctx, t.comm, values, communicator.Sum)
	case len(values) > nodeSize || t.layout.FirstBins == 0:
		return t.summer.Sum(ctx, values, nodeSize)
	}
	first := values[:2*t.layout.FirstBins]
	t.own = totalsOf(first)
	err := t.summer.Sum(ctx, values, nodeSize)
	t.haveTotals, t.all = true, totalsOf(first)
	return err
}

// areRootTotals recognises the sum that follows the root's histogram. Where no value is missing,
// XGBoost on pooled rows adds up the first column's bins instead, and so can we, with no round trip.
// A rank that judged otherwise than the rest would make another call than they do, and fail the job.
func (t *trainingSums) areRootTotals(values []float64) bool {
	const rounding = 1e-6
	return len(values) == 2 && !(math.Abs(values[1]-t.own.hessian) > rounding*math.Abs(t.own.hessian))
}

func totalsOf(bins []float64) (t totals) {
	for i := 0; i < len(bins); i += 2 {
		t.gradient += bins[i]
		t.hessian += bins[i+1]
	}
	return t
}
