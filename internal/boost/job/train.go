package job

import (
	"context"
	"errors"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// A Checkpoint keeps a model's rounds between runs.
type Checkpoint interface {
	// Open returns what this party's checkpoint says, or nil if it has none.
	Open(p params.Params) (*agree.Earlier, error)
	// Resume returns the state that all parties share.
	Resume(ctx context.Context, rows *boost.Rows, note func(string)) (boost.State, error)
	// Save follows each round, and need not write unless it is the last.
	Save(state boost.State, last bool) error
}

// Train trains one model together with the other parties. Its result is never nil.
func Train(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params, o Options) (*Result, error) {
	t := &training{agg: agg, options: o.complete(), result: &Result{Params: p}}
	err := t.run(ctx, data)
	if err != nil {
		agg.GiveUp(ctx, err)
	}
	return t.result, err
}

type training struct {
	agg     *aggregate.Aggregator
	options Options
	result  *Result
}

func (t *training) run(ctx context.Context, data *boost.Data) error {
	started := time.Now()
	rows, from, err := t.prepare(ctx, data)
	if err != nil {
		return err
	}
	if rows.Report {
		rows.Train.HashRows(rows.Model.Features)
		t.result.Cohort, err = describeRows(ctx, t.agg, rows, t.options)
		if err != nil {
			return err
		}
	}
	dataset, err := rows.Bin(ctx, t.agg)
	if err != nil {
		return err
	}
	b, err := boost.NewBooster(ctx, t.agg, dataset, rows.Params, from)
	if err != nil {
		return err
	}
	trained := &Trained{Curve: b.Curve(), Resumed: b.Report().Rounds, Setup: time.Since(started)}
	waited := t.agg.Waited()
	err = t.boost(ctx, b, trained)
	trained.Waited = t.agg.Waited() - waited
	// The last save also follows a failure, so that no round is lost.
	if err := errors.Join(err, t.save(b, true)); err != nil {
		return err
	}
	trained.Boosting = time.Since(started) - trained.Setup
	finished, err := b.Finish(ctx)
	if err != nil {
		return err
	}
	trained.Result = *finished
	t.result.Trained = trained
	if rows.Report {
		t.result.Assessment, err = assess.Assess(ctx, t.agg, scored(rows, finished))
	}
	return err
}

func (t *training) prepare(ctx context.Context, data *boost.Data) (rows *boost.Rows, from boost.State, err error) {
	own := t.options
	o := boost.Options{Threads: own.Threads, Task: own.task(agree.Task{}), Consume: own.Consume, SamePath: own.SamePath, Note: own.Note, Warn: own.Warn}
	if own.Checkpoint != nil {
		o.Resumable = true
		o.Earlier, err = own.Checkpoint.Open(t.result.Params)
		if err != nil {
			return nil, from, err
		}
	}
	rows, err = boost.Prepare(ctx, t.agg, data, t.result.Params, o)
	if err != nil {
		return nil, from, err
	}
	t.result.Params, t.result.Model = rows.Params, rows.Model
	if own.Checkpoint != nil {
		from, err = own.Checkpoint.Resume(ctx, rows, own.Note)
	}
	return rows, from, err
}

func (t *training) boost(ctx context.Context, b *boost.Booster, trained *Trained) error {
	most := t.result.Params.Rounds
	if trained.Resumed > 0 {
		t.options.Round(b.Report(), most)
	}
	for !b.Done() {
		report, err := b.Round(ctx)
		if err != nil {
			return err
		}
		if err := t.save(b, false); err != nil {
			return err
		}
		trained.RoundsRun++
		trained.Curve = append(trained.Curve, report)
		t.options.Round(report, most)
	}
	return nil
}

func (t *training) save(b *boost.Booster, last bool) error {
	if t.options.Checkpoint == nil {
		return nil
	}
	return t.options.Checkpoint.Save(b.State(), last)
}

// scored returns the validation rows, or the training rows if no party has any.
func scored(rows *boost.Rows, r *boost.Result) assess.Scored {
	if rows.Valid.Total > 0 {
		return assess.Scored{Model: r.Model, Set: &rows.Valid, States: r.Valid, Pooled: &r.Final.Valid}
	}
	return assess.Scored{Model: r.Model, Set: &rows.Train, States: r.Train, Pooled: &r.Final.Train}
}
