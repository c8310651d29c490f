package job

import (
	"context"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// CrossValidate tries a plan's candidates together with the other parties. With refit, which all
// parties or none must set, they then train the best on all rows. Its result is never nil.
func CrossValidate(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params, plan crossval.Plan, refit bool, o Options) (*Result, error) {
	r := &Result{Params: p}
	err := r.crossValidate(ctx, agg, data, plan, refit, o.complete())
	if err != nil {
		agg.GiveUp(ctx, err)
	}
	return r, err
}

func (r *Result) crossValidate(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, plan crossval.Plan, refit bool, o Options) error {
	given := r.Params
	if err := plan.Validate(given); err != nil {
		return agg.Fail(err)
	}
	task := o.task(plan.Task(given))
	task.Flags["model"] = ""
	if refit {
		task.Flags["model"] = "given"
	}
	// The folds are what early stopping follows, so Prepare must not ask for validation rows.
	task.Flags["early-stopping"] = strconv.Itoa(given.EarlyStopping)
	whole := given
	whole.EarlyStopping = 0
	rows, err := boost.Prepare(ctx, agg, data, whole, boost.Options{Threads: o.Threads, Task: task, Note: o.Note, Warn: o.Warn})
	if err != nil {
		return err
	}
	r.Params, r.Model = given.Or(rows.Params), rows.Model
	search := crossval.Options{Threads: o.Threads, Groups: o.Groups, SamePath: o.SamePath, Warn: o.Warn, Progress: o.Search}
	r.Search, err = crossval.Run(ctx, agg, rows, given, plan, search)
	if err != nil {
		return err
	}
	r.Params = r.Search.Best.Params.Or(rows.Params)
	if rows.Report {
		r.Cohort, err = describeRows(ctx, agg, rows, o)
		if err != nil {
			return err
		}
		heldOut := assess.Scored{Model: rows.Model, Set: &rows.Train, States: r.Search.HeldOut}
		r.Assessment, err = assess.Assess(ctx, agg, heldOut)
	}
	if err != nil || !refit {
		return err
	}
	o.Report, o.Note = false, func(string) {} // it would repeat the defaults, without those that the search chose
	final := &training{agg: agg, options: o, result: &Result{Params: r.Search.Best.Params}}
	err = final.run(ctx, data)
	r.Params, r.Trained = final.result.Params, final.result.Trained
	return err
}
