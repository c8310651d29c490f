package boost

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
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
}

// Cut returns the state after an earlier round, of a model with that many outputs.
func (s State) Cut(rounds, outputs int) State {
	return State{Trees: s.Trees[:rounds*outputs], Scales: s.Scales[:rounds+1], Losses: s.Losses[:max(rounds-1, 0)]}
}

// A Booster trains one model on a dataset, a round at a time.
//
// Between calls, it has measured the model so far and, unless that is done, has summed
// the histograms of the next round's roots. The two share one call, so a round takes
// one call for each level of its trees, if their histograms fit the budget. After an error, only
// [Booster.State] may be used.
type Booster struct {
	data   *Dataset
	agg    *aggregate.Aggregator
	params params.Params

	model        model.Model
	scales       []exactmath.Scales
	losses       []float64
	nodes        int64 // of all trees
	best         int   // index into losses of the lowest
	train, valid []*block.State
	learner      *tree.Learner

	last   *objective.Pass // over the training rows
	report Report
	roots  *tree.Roots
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
	b.model.Trees = slices.Clone(from.Trees)
	for _, t := range slices.Concat(d.initial, from.Trees) {
		b.nodes += int64(len(t))
	}
	for _, loss := range from.Losses[:max(b.rounds()-1, 0)] {
		b.remember(loss)
	}
	b.train = d.Train.NewStates(outputs, true)
	b.valid = d.Valid.NewStates(outputs, false)
	b.learner = tree.NewLearner(p, d.bins, b.train, d.options.Threads)
	b.learner.Constrain(objective.Of(d.Model).MaxStep(), d.Model.Features)
	b.replay()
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

// replay sets all margins to those of the model's trees so far.
func (b *Booster) replay() {
	states := slices.Concat(b.train, b.valid)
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
	b.learner.Apply(b.model.Trees, states)
}

// measure passes over the training and the validation rows. Only the final pass ranks the training rows, or
// finds a concordance. For Cox it takes a call, to sum the risk sets.
func (b *Booster) measure(ctx context.Context, s exactmath.Scales, final bool) (train, valid *objective.Pass, err error) {
	d, threads := b.data, b.data.options.Threads
	if b.model.Objective != model.Cox {
		auc := final || d.Valid.Total > 0 && b.model.Outputs() == 1 && !d.options.LossOnly
		return objective.Measure(&b.model, &d.Train, b.train, s, final, threads), objective.Measure(&b.model, &d.Valid, b.valid, s, auc, threads), nil
	}
	trainSets := objective.NewRiskSets(&d.Train, b.train, final, threads)
	validSets := objective.NewRiskSets(&d.Valid, b.valid, final, threads)
	err = b.agg.Sum(ctx, aggregate.Histograms, func(p *aggregate.Packer) {
		trainSets.Walk(p)
		validSets.Walk(p)
	})
	if err != nil {
		return nil, nil, err
	}
	return trainSets.Measure(s), validSets.Measure(s), nil
}

func (b *Booster) findFirstScales(ctx context.Context) error {
	pass, _, err := b.measure(ctx, exactmath.Scales{}, false)
	if err != nil {
		return err
	}
	err = b.agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) { pass.WalkSizes(p, b.gradients()) })
	b.scales = []exactmath.Scales{objective.Of(&b.model).NextScales(pass, nil, &b.data.Train)}
	return err
}

// advance measures the model so far and starts the next round's trees, in one call.
func (b *Booster) advance(ctx context.Context) error {
	d, round := b.data, b.rounds()
	s := b.scales[round]
	train, valid, err := b.measure(ctx, s, false)
	if err != nil {
		return err
	}
	what := aggregate.Metrics
	b.roots = nil
	if round < b.params.Rounds {
		what = aggregate.Histograms
		b.roots = b.learner.Start(round, b.model.Outputs(), s)
	}
	var others func() tree.Stumps
	if round == 0 && d.hasOthers() && d.initial == nil { // later gradients say little of the labels
		others = b.learner.OthersStumps(b.roots)
	}
	err = b.agg.Sum(ctx, what, func(p *aggregate.Packer) {
		train.Walk(p, &d.Train)
		valid.Walk(p, &d.Valid)
		train.WalkSizes(p, b.gradients())
		b.learner.WalkRoots(p, b.roots, s)
	})
	if err != nil {
		return err
	}
	if others != nil {
		b.checkLabelsAgainst(others())
	}
	if b.params.EarlyStopping > 0 && valid.Weight == 0 {
		if b.model.Objective == model.Cox {
			return b.params.Errorf("{early-stopping} needs events among the validation rows, and there is none with any weight; check {valid}")
		}
		return b.params.Errorf("{early-stopping} needs validation rows, and every one has weight 0; check {weight}")
	}
	b.last, b.report = train, b.newReport(train, valid)
	if round > 0 {
		b.remember(b.report.Valid.Loss())
	}
	return nil
}

func (b *Booster) newReport(train, valid *objective.Pass) Report {
	metrics := objective.Of(&b.model).Metrics()
	return Report{b.rounds(), train.Report(metrics, &b.data.Train), valid.Report(metrics, &b.data.Valid)}
}

func (b *Booster) remember(loss float64) {
	b.losses = append(b.losses, loss)
	if loss < b.losses[b.best] {
		b.best = len(b.losses) - 1
	}
}

// Report returns the metrics of the model so far.
func (b *Booster) Report() Report { return b.report }

// State returns what a later booster can resume from.
func (b *Booster) State() State {
	return State{slices.Clip(b.model.Trees), slices.Clip(b.scales), slices.Clip(b.losses)}
}

// Done reports whether there are enough rounds, or the validation loss has stopped falling.
func (b *Booster) Done() bool {
	patience := b.params.EarlyStopping
	return b.rounds() >= b.params.Rounds || patience > 0 && b.rounds()-(b.best+1) >= patience
}

// Round adds one tree for each output, and returns the metrics with them. The booster must not be done.
func (b *Booster) Round(ctx context.Context) (Report, error) {
	// The gradients' true sizes are known by now, and narrow the deeper levels' sums.
	s := b.scales[b.rounds()]
	s.G.Bound = min(s.G.Bound, b.last.GSizes.Bound())
	trees, err := b.learner.Grow(ctx, b.agg, b.roots, s)
	if err != nil {
		return Report{}, err
	}
	if err := b.reserveForTrees(trees); err != nil {
		return Report{}, err
	}
	b.learner.Apply(trees, b.valid)
	b.model.Trees = append(b.model.Trees, trees...)
	b.scales = append(b.scales, objective.Of(&b.model).NextScales(b.last, trees, &b.data.Train))
	err = b.advance(ctx)
	return b.report, err
}

// Result is a finished model. All parties have the same.
type Result struct {
	Model *model.Model
	File  []byte // the encoded model
	Final Report // with early stopping, of the best round, after which the model is cut
	// Train and Valid hold the model's margins on this party's rows.
	Train, Valid []*block.State
}

// Finish cuts the model to its best round, measures it in full, and checks that all parties have the same.
func (b *Booster) Finish(ctx context.Context) (*Result, error) {
	d, m := b.data, &b.model
	if b.params.EarlyStopping > 0 && b.best+1 < b.rounds() {
		m.Trees = m.Trees[:(b.best+1)*m.Outputs()]
		b.replay()
	}
	train, valid, err := b.measure(ctx, b.scales[b.rounds()], true)
	if err != nil {
		return nil, err
	}
	err = b.agg.Sum(ctx, aggregate.Metrics, func(p *aggregate.Packer) {
		train.Walk(p, &d.Train)
		valid.Walk(p, &d.Valid)
	})
	if err != nil {
		return nil, err
	}
	b.checkOwnFit()
	r := &Result{Model: b.export(), Final: b.newReport(train, valid), Train: b.train, Valid: b.valid}
	r.File, err = r.Model.Encode()
	if err != nil {
		return nil, b.agg.Fail(err)
	}
	hashes, err := aggregate.Announce(ctx, b.agg, fmt.Sprintf("%x", sha256.Sum256(r.File)))
	if err != nil {
		return nil, err
	}
	rank := slices.IndexFunc(hashes, func(h string) bool { return h != hashes[0] })
	if rank >= 0 {
		return nil, fmt.Errorf("%s ended with another model than %s; check that both run the same build of fedcomm, and report this as a bug",
			b.agg.Describe(rank), b.agg.Describe(0))
	}
	return r, nil
}

// export returns the model as XGBoost reads it. Before 3.1, that has one base score
// for all outputs, so where there are several, theirs go into the first trees.
func (b *Booster) export() *model.Model {
	m := b.model
	if m.Outputs() == 1 || b.data.initial != nil {
		m.Trees = slices.Concat(b.data.initial, m.Trees)
		return &m
	}
	m.Trees = slices.Clone(m.Trees)
	for k, first := range m.Trees[:min(len(m.Trees), m.Outputs())] {
		m.Trees[k] = slices.Clone(first)
		for i := range first {
			m.Trees[k][i].Value += b.data.base[k]
		}
	}
	return &m
}
