// Package boost grows boosted trees on rows that stay with their parties. It reads no
// file and prints nothing:
//
//	data, err := boost.NewData(train, p)
//	rows, err := boost.Prepare(ctx, agg, data, p, options)
//	dataset, err := rows.Bin(ctx, agg)
//	b, err := boost.NewBooster(ctx, agg, dataset, p, boost.State{})
//	for !b.Done() { report, err := b.Round(ctx) }
//	result, err := b.Finish(ctx)
//
// What a party learns of the others' rows is sums of integers, and the names of columns, classes and categories.
// Integer sums are exact, so the model's bytes depend on the set of rows alone: not on how they are split or
// ordered, nor on the threads or the backend. To keep that true on every CPU, each floating-point product that
// feeds a sum is wrapped in float64(), which stops the compiler from fusing the two.
package boost

import (
	"context"
	"fmt"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Options are what each party chooses for itself. None of them changes the model.
type Options struct {
	Threads int
	Task    agree.Task
	// Resumable prepares for checkpoints. All parties or none must set it.
	Resumable bool
	// Consume frees each column's values once it has bins, which take a quarter of the
	// memory. Otherwise the frames are left as they are.
	Consume bool
	// LossOnly leaves the AUC out of each round's report, which saves most of a small table's traffic.
	// All parties or none must set it.
	LossOnly bool
	// SamePath says that the other parties may have read this one's file, which is then refused.
	SamePath bool
	// Earlier is what this party's checkpoint says, if it holds one.
	Earlier *agree.Earlier
	// Note gets progress, and Warn what may be wrong with this party's rows. Either may be nil.
	Note, Warn func(string)
}

// Rows are a party's rows, once all parties have agreed on what they mean.
type Rows struct {
	Model        *model.Model // with no trees
	Train, Valid block.Set
	Params       params.Params // with the defaults filled in
	Report       bool          // some party writes a report

	defaults params.Params
	options  Options
	base     []float32    // each output's first margin
	initial  []model.Tree // of the model that training continues, in the terms of Model
}

// A Dataset is rows in bins. Nothing changes it, so any number of boosters can share one.
type Dataset struct {
	*Rows
	bins []binning.Bins // by feature
}

// Prepare checks that all parties have the same parameters and features, and agrees
// with them on the objective, the classes, the categories and the base score.
func Prepare(ctx context.Context, agg *aggregate.Aggregator, data *Data, p params.Params, o Options) (*Rows, error) {
	p = p.Inherit()
	if err := p.Validate(); err != nil {
		return nil, agg.Fail(err)
	}
	o.Threads = max(o.Threads, 1)
	if o.Note == nil {
		o.Note = func(string) {}
	}
	if o.Warn == nil {
		o.Warn = func(string) {}
	}
	party := agree.Party{Aggregator: agg, Params: p, Train: data.Train, Valid: data.Valid, Features: data.Features,
		Task: o.Task, Threads: o.Threads, Resumable: o.Resumable, Earlier: o.Earlier, Note: o.Note, Warn: o.Warn}
	agreed, err := party.Agree(ctx)
	if err != nil {
		return nil, err
	}
	o.SamePath = o.SamePath && !agreed.Resumes // a job that has begun is allowed to finish
	r := &Rows{Model: agreed.Model, Params: agreed.Params, Report: agreed.Report, defaults: agreed.Defaults, options: o}
	r.Train.Total, r.Valid.Total = agreed.TrainRows, agreed.ValidRows
	o.Note(r.summary())
	if err := r.load(data); err != nil {
		return nil, agg.Fail(err)
	}
	r.warn(data.Warnings(p))
	// A job that has begun is allowed to finish.
	if data.Valid != nil && !agreed.Resumes {
		if err := r.refuseRepeatedRows(agg); err != nil {
			return nil, err
		}
	}
	for _, set := range []*block.Set{&r.Train, &r.Valid} {
		if err := r.agreeWeightScale(ctx, agg, set); err != nil {
			return nil, err
		}
	}
	if r.Model.Objective == model.Cox {
		if err := binning.Times(ctx, agg, &r.Train, &r.Valid); err != nil {
			return nil, err
		}
	}
	return r, r.agreeBase(ctx, agg)
}

func (r *Rows) summary() string {
	m := r.Model
	task := string(m.Objective)
	switch {
	case m.Objective == model.Binary:
		task += fmt.Sprintf(", %q against %q", m.Classes[1], m.Classes[0])
	case m.Classes != nil:
		task += ", with the classes " + frame.QuoteNames(m.Classes)
	}
	if r.Params.Objective == "" {
		task += r.Params.Text(" (inferred from the labels; {objective} overrides)")
	}
	return fmt.Sprintf("%d rows and %d features; %s", r.Train.Total, len(m.Features), task)
}

func (r *Rows) load(data *Data) error {
	if err := load(&r.Train, data.Train, r.Params, r.Model); err != nil {
		return err
	}
	if data.Valid != nil {
		if err := load(&r.Valid, data.Valid, r.Params, r.Model); err != nil {
			return err
		}
	}
	if r.hashed() || data.Valid != nil {
		r.Train.HashRows(r.Model.Features)
		r.Valid.HashRows(r.Model.Features)
	}
	return nil
}

func (r *Rows) hashed() bool { return r.Params.Subsample < 1 || r.options.Resumable }

func load(set *block.Set, f *frame.Frame, p params.Params, m *model.Model) error {
	labels, err := agree.Targets(f, f.Column(p.Label), m)
	if err != nil {
		return err
	}
	set.Load(f, labels, f.Column(p.Weight), f.Column(p.Exposure), f.Column(p.Event))
	return nil
}

// agreeWeightScale agrees on how weights become integers.
func (r *Rows) agreeWeightScale(ctx context.Context, agg *aggregate.Aggregator, set *block.Set) error {
	if r.Params.Weight == "" {
		return nil
	}
	sizes := set.WeightSizes()
	err := agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) { p.Counts(sizes[:], exactmath.BitsFor(set.Total)) })
	scaleWeights(set, sizes)
	return err
}

// agreeBase finds the best constant prediction, from which the first trees start.
func (r *Rows) agreeBase(ctx context.Context, agg *aggregate.Aggregator) error {
	o := objective.Of(r.Model)
	sums := o.BaseSums(&r.Train, len(r.Model.Classes))
	err := agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		for i := range sums {
			p.Sum(&sums[i], r.Train.Total)
		}
	})
	if err != nil {
		return err
	}
	score, margins, ok := o.Base(sums)
	switch {
	case !ok && r.Model.Objective == model.Cox:
		return r.Params.Errorf("no row with any weight has an event, so there is nothing to learn; check {event}")
	case !ok && r.Model.Objective.LogLink():
		return r.Params.Errorf("no row with any weight has a label above 0, so there is nothing to learn; check {label}")
	case !ok:
		return r.Params.Errorf("every row has weight 0, so there is nothing to learn; check {weight}")
	case !finite(score) || !finite(margins...):
		return aggregate.ErrFalseSums
	case r.Params.InitModel != nil:
		return r.continueFrom(ctx, margins)
	case r.Params.Schema != nil && r.Params.Schema.Classes != nil && present(sums) < 2:
		return r.Params.Errorf("all rows have the same class, so there is nothing to learn; check {label}")
	}
	r.Model.Base, r.base = score, margins
	return nil
}

func present(classWeights []exactmath.Sum) (classes int) {
	for i := range classWeights {
		classes += exactmath.Bit(classWeights[i].Value() > 0)
	}
	return classes
}

// Bin agrees on each feature's bins, and puts the rows in them. Call it once.
func (r *Rows) Bin(ctx context.Context, agg *aggregate.Aggregator) (*Dataset, error) {
	if err := reserve(agg, "binning", r.shape().binning(), "fewer rows or columns"); err != nil {
		return nil, err
	}
	constant := r.constantFeatures()
	binner := binning.Binner{
		Aggregator: agg, Features: r.Model.Features, Train: &r.Train, Valid: &r.Valid,
		MaxBins: r.Params.MaxBins, Threads: r.options.Threads, Consume: r.options.Consume,
	}
	bins, err := binner.Run(ctx)
	if err != nil {
		return nil, err
	}
	d := &Dataset{r, bins}
	return d, d.compareColumns(agg, constant)
}
