// Package objective holds the losses that a model can be trained for, one in each file.
package objective

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// The smallest hessian and share of a class, as in XGBoost.
const (
	minHessian = 1e-16
	minShare   = 1e-6
)

// An Objective is a loss. Its methods work on a block at a time, so that their loops stay tight.
type Objective interface {
	// Metrics lists what to report. The first is the loss.
	Metrics() []*metric.Metric
	// BaseSums adds up what the best constant prediction needs of this party's rows.
	BaseSums(rows *block.Set, classes int) []exactmath.Sum
	// Base turns those sums, over all parties, into the model's base score and each
	// output's first margin. It reports false if no row has any weight.
	Base(sums []exactmath.Sum) (score float32, margins []float32, ok bool)
	// NextScales chooses a round's scales from the sizes of the gradients one round earlier,
	// and the trees grown since. Waiting for the round's own sizes would cost a round trip.
	// Its bounds must hold for every row, since a pass cuts a gradient to them.
	NextScales(last *Pass, trees []model.Tree, rows *block.Set, bits int) exactmath.Scales
	// MaxStep is the largest value of a leaf, before the learning rate. It may be infinite.
	MaxStep() float64
	// run adds a block's rows to the pass, and fills in its gradients if it has room for them.
	run(p *Pass, b *block.State)
}

// A Ranker is an objective with classes, and so with an AUC.
type Ranker interface {
	// Rank sets a row's score for each output, and returns the output for which it is positive, or -1.
	Rank(scores []float64, b *block.State, row int) (positive int)
}

var byName = map[model.Objective]Objective{
	model.Binary: binary{}, model.Multiclass: multiclass{}, model.Regression: regression{}, model.Poisson: tweedie{power: 1}, model.Cox: cox{},
}

// Of returns a model's objective.
func Of(m *model.Model) Objective {
	if m.Objective == model.Tweedie {
		return tweedie{float64(m.Power)}
	}
	return byName[m.Objective]
}

// A Pass is what going over rows adds up: their metrics and, for training rows, the sizes of their gradients.
type Pass struct {
	metric.Tally
	GSizes, HSizes exactmath.Magnitudes

	weightFactor, gFactor, hFactor float64
	gBound, hBound                 float64
}

// Measure passes over one model's states of a set of rows, and fills in any gradients at the given scales.
// It is not for Cox, whose loss is no sum over rows: see [RiskSets].
func Measure(m *model.Model, rows *block.Set, states []*block.State, s exactmath.Scales, auc bool, threads int) *Pass {
	return measure(Of(m), m.Outputs(), rows, states, s, auc, threads)
}

func measure(o Objective, outputs int, rows *block.Set, states []*block.State, s exactmath.Scales, ranks bool, threads int) *Pass {
	passes := make([]Pass, max(min(threads, len(states)), 1))
	for i := range passes {
		passes[i] = Pass{weightFactor: rows.Weights.Factor(), gFactor: s.G.Factor(), hFactor: s.H.Factor()}
		passes[i].gBound, passes[i].hBound = math.Ldexp(1, s.G.Bound), math.Ldexp(1, s.H.Bound)
		if ranks && slices.Contains(o.Metrics(), metric.AUC) {
			passes[i].Scores = metric.NewScores(outputs)
		}
		if ranks && slices.Contains(o.Metrics(), metric.Concordance) {
			passes[i].Risks = metric.NewRisks(len(rows.TimeRows))
		}
	}
	parallel.For(threads, len(states), func(worker, i int) { o.run(&passes[worker], states[i]) })
	total := &passes[0]
	for i := 1; i < len(passes); i++ {
		total.Merge(&passes[i].Tally)
		exactmath.AddInto(total.GSizes[:], passes[i].GSizes[:])
		exactmath.AddInto(total.HSizes[:], passes[i].HSizes[:])
	}
	return total
}

// WalkSizes visits the sizes of that many gradients, to sum them.
func (p *Pass) WalkSizes(packer *aggregate.Packer, gradients int64) {
	packer.Counts(p.GSizes[:], exactmath.BitsFor(gradients))
	packer.Counts(p.HSizes[:], exactmath.BitsFor(gradients))
}

// gradient stores one row's weighted derivatives.
func (p *Pass) gradient(to *exactmath.Pair, g, h float64) {
	p.GSizes.Add(g)
	p.HSizes.Add(h)
	if math.Abs(g) > p.gBound || h > p.hBound { // only at provisional margins, which no bound foresees
		g, h = min(max(g, -p.gBound), p.gBound), min(h, p.hBound)
	}
	*to = exactmath.Pair{G: exactmath.Quantise(g, p.gFactor), H: max(exactmath.Quantise(h, p.hFactor), 1)}
}

// largestMove bounds how far trees move a margin. Rounding to float32 can move it by up to twice its leaf.
func largestMove(trees []model.Tree) (move float64) {
	for _, tree := range trees {
		for _, n := range tree {
			move = max(move, 2*math.Abs(float64(n.Value)))
		}
	}
	return move
}

// exponentAbove returns an e such that v is below 2^e.
func exponentAbove(v float64) int {
	_, e := math.Frexp(v)
	return e
}

// classifier is what the objectives with classes share.
type classifier struct{}

func (classifier) Metrics() []*metric.Metric {
	return []*metric.Metric{metric.LogLoss, metric.Accuracy, metric.AUC}
}

func (classifier) MaxStep() float64 { return math.Inf(1) }

// BaseSums gives each class's weight.
func (classifier) BaseSums(rows *block.Set, classes int) []exactmath.Sum {
	sums := make([]exactmath.Sum, classes)
	for _, b := range rows.Blocks {
		for row, y := range b.Labels {
			sums[int(y)].Add(b.Weight(row))
		}
	}
	return sums
}

// NextScales relies on the loss: before weighting, |g| <= 1 and h <= 1/2.
func (classifier) NextScales(last *Pass, _ []model.Tree, rows *block.Set, bits int) exactmath.Scales {
	weights := rows.Weights.Bound
	return exactmath.Scales{G: last.GSizes.ScaleTo(bits, weights, rows.Total), H: last.HSizes.ScaleTo(bits, weights-1, rows.Total)}
}
