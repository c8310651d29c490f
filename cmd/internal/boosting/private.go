package boosting

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/private"
)

func (r Request) given() []string { return slices.Collect(maps.Keys(r.Params)) }

// private reports whether the request asks for privacy, even with a value that is not allowed.
func (r Request) private() bool { return params.Params{}.AsksForPrivacy(r.given()) }

func (r Request) validatePrivate(p params.Params) error {
	switch {
	case r.Command == "cv":
		return errors.New("cv cannot be used with epsilon, delta or colluders, since it shares exact sums; a private fit needs no tuning, and eval_set measures it")
	case p.Schema == nil:
		return errors.New("epsilon needs schema, since the names of classes and categories must not come from the rows")
	case r.Budget != nil && r.Ledger == "":
		return errors.New("budget needs ledger, the file in which all runs on these rows are counted")
	case r.Budget != nil && *r.Budget == 0:
		return errors.New("budget=0 allows no run; give None for the ledger's own, if it has one")
	case r.Command == "describe":
		return p.ValidatePrivacy(r.given()...)
	}
	return p.ValidatePrivate(r.given()...)
}

// openLedger refuses a run that cannot be paid for, before the other parties have paid.
func (r *rows) openLedger(ctx context.Context) (l ledger.Ledger, err error) {
	l.Path = r.request.Ledger
	if r.request.Budget != nil {
		l.Budget = *r.request.Budget
	}
	if l.Path == "" {
		l.Path, err = ledger.Default(r.request.StateHome)
		if err != nil {
			return l, fmt.Errorf("%w; give ledger", err)
		}
	}
	if err := l.Prepare(ctx); err != nil {
		return l, err
	}
	_, err = l.Fits(ctx, r.params.Epsilon, r.params.WithDefaults().Delta)
	return l, err
}

// runPrivately tells the others of no failure's cause.
func (t *Task) runPrivately(ctx context.Context, agg *aggregate.Aggregator) (any, error) {
	r, own := &t.rows, t.options()
	data, err := t.data()
	if err != nil {
		return nil, private.CannotStart(agg, err)
	}
	l, err := r.openLedger(ctx)
	if err != nil {
		return nil, private.CannotStart(agg, err)
	}
	o := private.Options{Threads: own.Threads, Progress: t.showRound}
	o.Spend = func(g private.Guarantee) error {
		_, err := l.Charge(ctx, agg, g, ledger.Entry{Purpose: r.request.Command + " in Python", Label: r.params.Label}, own)
		return err
	}
	if r.request.Command != "describe" {
		return r.trainPrivately(ctx, agg, data, o, own.Warn)
	}
	description, err := private.NewDescription(r.train, r.request.By, r.params)
	if err != nil {
		return nil, private.CannotStart(agg, err)
	}
	return description.Run(ctx, agg, o)
}

func (t *Task) showRound(round int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.news.Progress = fmt.Sprintf("round %d/%d", round, private.Rounds)
}

func (r *rows) trainPrivately(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, o private.Options, warn func(string)) (any, error) {
	training, err := private.NewTraining(data, r.params)
	if err != nil {
		return nil, private.CannotStart(agg, err)
	}
	result, err := training.Run(ctx, agg, o)
	if err != nil {
		return nil, err
	}
	for _, warning := range slices.Concat(training.OwnWarnings(), result.Warnings) {
		warn(warning)
	}
	metrics := map[string]any{"train": map[string]any{"rows": result.Rows}}
	if v := result.Validation; v != nil {
		metrics["valid"] = map[string]any{"rows": v.Rows, v.Metric: v.Value, v.Metric + "_noise": v.Noise}
	} else if data.Valid != nil {
		warn("the validation rows are too few to measure the model through the noise; without eval_set at any party, training gets their share " +
			"of the budget, and score measures the model exactly, for this party's eyes only")
	}
	out := r.outcome(&job.Result{Trained: &job.Trained{Result: boost.Result{Model: result.Model, File: result.File}}})
	out["metrics"] = metrics
	return out, nil
}
