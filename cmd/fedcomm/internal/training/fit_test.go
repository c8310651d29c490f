package training

import (
	"context"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// options are what a test's party chooses for itself.
type options struct {
	threads             int
	checkpoint          string
	report, allowReport bool
	note, warn          func(string)
	progress            func(boost.Report)
}

// result is what tests look at after training.
type result struct {
	boost.Result
	params             params.Params
	resumed, roundsRun int
	traffic            aggregate.Traffic
	curve              []boost.Report
}

// fit trains as the command does, and writes no file but the checkpoint.
func fit(ctx context.Context, comm *communicator.Comm, data *boost.Data, p params.Params, o options) (*result, error) {
	own := job.Options{Threads: o.threads, Consume: true, Report: o.report, AllowReport: o.allowReport, Note: o.note, Warn: o.warn}
	if o.progress != nil {
		own.Round = func(report boost.Report, _ int) { o.progress(report) }
	}
	agg := aggregate.New(comm)
	done, err := train{}.run(ctx, Training{Checkpoint: o.checkpoint}, agg, &loaded{data: data, params: p}, own)
	r := &result{params: done.Params, traffic: agg.Traffic()}
	if err == nil {
		r.Result, r.resumed, r.roundsRun = done.Trained.Result, done.Trained.Resumed, done.Trained.RoundsRun
		r.curve = done.Trained.Curve
	}
	return r, err
}
