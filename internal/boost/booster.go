package boost

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/tree"
)

// Report holds the global metrics after a number of rounds.
type Report struct {
	Rounds       int
	Train, Valid metric.Report
}

// State is all that a booster needs to go on after some rounds. The zero State is the start.
type State struct {
	Trees  []model.Tree       // without those of the initial model
	Scales []exactmath.Scales // after r rounds there are r+1
	Losses []float64          // on the validation rows after each round; the last round's may be missing
	// TrainLosses are the same on the training rows. A state may lack them.
	TrainLosses []float64
	// Provisional is for a pipeline. It holds each tree's values while it grew, by node.
	Provisional [][]float32
}

// Cut returns the state after an earlier round, of a model with that many outputs.
func (s State) Cut(rounds, outputs int) State {
	s.Trees, s.Scales, s.Losses = s.Trees[:rounds*outputs], s.Scales[:rounds+1], s.Losses[:max(rounds-1, 0)]
	s.TrainLosses = s.TrainLosses[:min(len(s.TrainLosses), len(s.Losses))]
	s.Provisional = s.Provisional[:min(len(s.Provisional), len(s.Trees))]
	return s
}

// A Booster trains one model on a dataset, a round at a time.
//
// Between calls, it has measured the model so far and, unless that is done, has summed
// the histograms of the next round's roots. The two share one call, so a round takes
// one round trip for each level of its trees, if their histograms fit the budget. With a [pipeline], several
// rounds are in flight instead. After an error, only [Booster.State] may be used.
type Booster struct {
	data   *Dataset
	agg    *aggregate.Aggregator
	params params.Params

	model        model.Model
	scales       []exactmath.Scales
	losses       []float64
	trainLosses  []float64 // fewer than losses if the state that it resumed from lacked them
	provisional  [][]float32
	nodes        int64 // of all trees
	best         int   // index into losses of the lowest
	train, valid []*block.State
	learner      *tree.Learner

	last     *objective.Pass // over the training rows
	report   Report
	roots    *tree.Roots
	pipeline *pipeline // nil unless the parameters ask for one
}

// NewBooster starts a model, or resumes one from a state that all parties share.
// Its parameters may differ from the dataset's in those that do not shape the data.
func NewBooster(ctx context.Context, agg *aggregate.Aggregator, d *Dataset, p params.Params, from State) (*Booster, error) {
	p = p.Inherit().Or(d.defaults)
	if err := d.admit(ctx, agg, p); err != nil {
		return nil, err
	}
	outputs := d.Model.Outputs()
	if err := d.reserveForBoosting(agg, p); err != nil {
		return nil, err
	}
	b := &Booster{data: d, agg: agg, params: p, model: *d.Model, scales: slices.Clone(from.Scales)}
	b.model.Trees, b.provisional = slices.Clone(from.Trees), slices.Clone(from.Provisional)
	for _, t := range slices.Concat(d.initial, from.Trees) {
		b.nodes += int64(len(t))
	}
	for _, loss := range from.Losses[:max(b.rounds()-1, 0)] {
		b.remember(loss)
	}
	b.trainLosses = slices.Clone(from.TrainLosses[:min(len(from.TrainLosses), len(b.losses))])
	b.train = d.Train.NewStates(outputs, true)
	b.valid = d.Valid.NewStates(outputs, false)
	b.learner = tree.NewLearner(p, d.bins, b.train, d.options.Threads)
	b.learner.Constrain(objective.Of(d.Model).MaxStep(), d.Model.Features)
	b.setMargins(slices.Concat(b.train, b.valid), b.model.Trees)
	if p.Pipeline {
		var err error
		b.pipeline, err = newPipeline(b)
		if err != nil {
			return nil, err
		}
	}
	if len(b.scales) == 0 {
		if err := b.findFirstScales(ctx); err != nil {
			return nil, err
		}
	}
	return b, b.advance(ctx)
}

// Fit runs a new booster to its end.
func (d *Dataset) Fit(ctx context.Context, agg *aggregate.Aggregator, p params.Params) (*Result, error) {
	b, err := NewBooster(ctx, agg, d, p, State{})
	for err == nil && !b.Done() {
		_, err = b.Round(ctx)
	}
	if err != nil {
		return nil, err
	}
	return b.Finish(ctx)
}

// admit checks a model's parameters, unless they are those that the parties have already compared.
func (d *Dataset) admit(ctx context.Context, agg *aggregate.Aggregator, p params.Params) error {
	prepared, given := d.Params.Values(), p.Values()
	if maps.Equal(prepared, given) {
		return nil
	}
	if err := agree.OnParams(ctx, agg, p); err != nil {
		return err
	}
	for _, parameter := range params.Table {
		if parameter.ShapesData && prepared[parameter.Name] != given[parameter.Name] {
			return fmt.Errorf("%s differs from the dataset's; prepare another dataset for this model", p.Name(parameter.Name))
		}
	}
	if p.Subsample < 1 && !d.hashed() {
		return p.Errorf("rows are sampled by hashes that this dataset lacks; prepare it with {subsample} below 1")
	}
	return p.Validate()
}

func (b *Booster) rounds() int { return len(b.model.Trees) / b.model.Outputs() }

// gradients is their number over all parties.
func (b *Booster) gradients() int64 { return b.data.Train.Total * int64(b.model.Outputs()) }

// setMargins sets the margins to those of some whole rounds.
func (b *Booster) setMargins(states []*block.State, trees []model.Tree) {
	for _, state := range states {
		for k, margins := range state.Margins {
			if state.Initial != nil {
				copy(margins, state.Initial[k])
				continue
			}
			for row := range margins {
				margins[row] = b.data.base[k]
			}
		}
	}
	b.learner.Apply(trees, states)
}

// advance measures the model so far and, unless a pipeline does that, starts the next round's trees in the same call.
func (b *Booster) advance(ctx context.Context) error {
	m, err := b.measureRound(ctx)
	if err != nil {
		return err
	}
	round, what := b.rounds(), aggregate.Metrics
	s := b.scales[round]
	var others func() tree.Stumps
	b.roots = nil
	if round < b.params.Rounds && b.pipeline == nil {
		what = aggregate.Histograms
		b.roots = b.learner.Start(round, b.model.Outputs(), s)
		others = b.othersStumps(round, b.roots)
	}
	err = b.agg.Sum(ctx, what, func(p *aggregate.Packer) {
		m.walk(p)
		b.learner.WalkRoots(p, b.roots, s)
	})
	if err != nil {
		return err
	}
	if others != nil {
		b.checkLabelsAgainst(others())
	}
	return b.record(m)
}

// Report returns the metrics of the model so far.
func (b *Booster) Report() Report { return b.report }

// State returns what a later booster can resume from.
func (b *Booster) State() State {
	return State{slices.Clip(b.model.Trees), slices.Clip(b.scales), slices.Clip(b.losses), slices.Clip(b.trainLosses), slices.Clip(b.provisional)}
}

// Done reports whether there are enough rounds, or the validation loss has stopped falling.
func (b *Booster) Done() bool {
	patience := b.params.EarlyStopping
	return b.rounds() >= b.params.Rounds || patience > 0 && b.rounds()-(b.best+1) >= patience
}

// Round adds one tree for each output, and returns the metrics with them. The booster must not be done.
func (b *Booster) Round(ctx context.Context) (Report, error) {
	round := b.grow
	if b.pipeline != nil {
		round = b.pipeline.round
	}
	err := round(ctx)
	if err == nil && b.Done() {
		err = b.pipeline.drop(ctx)
	}
	return b.report, err
}

func (b *Booster) grow(ctx context.Context) error {
	// The gradients' true sizes are known by now, and narrow the deeper levels' sums.
	s := b.scales[b.rounds()]
	s.G.Bound = min(s.G.Bound, b.last.GSizes.Bound())
	trees, err := b.learner.Grow(ctx, b.agg, b.roots, s)
	if err != nil {
		return err
	}
	if err := b.addRound(trees, nil); err != nil {
		return err
	}
	return b.advance(ctx)
}

// addRound takes trees that the training margins already have.
func (b *Booster) addRound(trees []model.Tree, provisional [][]float32) error {
	for _, t := range trees {
		if slices.ContainsFunc(t, func(n model.Node) bool { return !finite(n.Value, n.Gain, n.Cover) }) {
			return aggregate.ErrFalseSums
		}
	}
	if err := b.reserveForTrees(trees); err != nil {
		return err
	}
	b.learner.Apply(trees, b.valid)
	b.model.Trees = append(b.model.Trees, trees...)
	b.provisional = append(b.provisional, provisional...)
	b.scales = append(b.scales, b.nextScales(b.last, trees))
	return nil
}

func finite(values ...float32) bool {
	return !slices.ContainsFunc(values, func(v float32) bool { return !(math.Abs(float64(v)) <= math.MaxFloat32) })
}
