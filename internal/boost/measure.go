package boost

import (
	"context"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
)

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

// setGradients fills in the gradients at other margins of the training rows than the model's.
func (b *Booster) setGradients(ctx context.Context, states []*block.State, s exactmath.Scales) error {
	rows, threads := &b.data.Train, b.data.options.Threads
	if b.model.Objective != model.Cox {
		objective.Measure(&b.model, rows, states, s, false, threads)
		return nil
	}
	sets := objective.NewRiskSets(rows, states, false, threads)
	if err := b.agg.Sum(ctx, aggregate.Histograms, sets.Walk); err != nil {
		return err
	}
	sets.Measure(s)
	return nil
}

func (b *Booster) findFirstScales(ctx context.Context) error {
	pass, _, err := b.measure(ctx, exactmath.Scales{}, false)
	if err != nil {
		return err
	}
	err = b.agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) { pass.WalkSizes(p, b.gradients()) })
	b.scales = []exactmath.Scales{b.nextScales(pass, nil)}
	return err
}

// A measurement is this party's share of a round's metrics, until it has been summed.
type measurement struct {
	train, valid *objective.Pass
	walk         func(*aggregate.Packer)
}

// measureRound measures the model so far, and fills in the next round's gradients.
func (b *Booster) measureRound(ctx context.Context) (measurement, error) {
	train, valid, err := b.measure(ctx, b.scales[b.rounds()], false)
	return measurement{train, valid, func(p *aggregate.Packer) {
		train.Walk(p, &b.data.Train)
		valid.Walk(p, &b.data.Valid)
		train.WalkSizes(p, b.gradients())
	}}, err
}

// record takes a measurement that has been summed.
func (b *Booster) record(m measurement) error {
	if b.params.EarlyStopping > 0 && m.valid.Weight == 0 {
		if b.model.Objective == model.Cox {
			return b.params.Errorf("{early-stopping} needs events among the validation rows, and there is none with any weight; check {valid}")
		}
		return b.params.Errorf("{early-stopping} needs validation rows, and every one has weight 0; check {weight}")
	}
	b.last, b.report = m.train, b.newReport(m.train, m.valid)
	if b.rounds() == 0 {
		return nil
	}
	if len(b.trainLosses) == len(b.losses) {
		b.trainLosses = append(b.trainLosses, b.report.Train.Loss())
	}
	b.remember(b.report.Valid.Loss())
	return nil
}

// Curve returns a report for each round so far, with the losses alone. It is empty if a state lacked them.
func (b *Booster) Curve() (curve []Report) {
	if len(b.trainLosses) < len(b.losses) {
		return nil
	}
	for i, loss := range b.losses {
		curve = append(curve, Report{i + 1, b.report.Train.WithLoss(b.trainLosses[i]), b.report.Valid.WithLoss(loss)})
	}
	return curve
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
