package training

import (
	"context"
	"errors"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// options are what each party chooses for itself.
type options struct {
	threads    int
	checkpoint string             // a folder, or "" for none
	note, warn func(string)       // may be nil
	progress   func(boost.Report) // may be nil
}

// result is a finished model, with what it took.
type result struct {
	boost.Result
	params    params.Params // with the defaults filled in, if it got that far
	resumed   int           // rounds taken from a checkpoint
	roundsRun int           // rounds grown in this run
	traffic   aggregate.Traffic
	setup     time.Duration // agreeing and binning, which includes waiting for the others to read their files
	boosting  time.Duration
}

// fit trains one model together with comm's other ranks. It uses up the data.
// After a failure, the result holds only the parameters and the traffic so far.
func fit(ctx context.Context, comm *communicator.Comm, data *boost.Data, p params.Params, o options) (*result, error) {
	if o.note == nil {
		o.note = func(string) {}
	}
	if o.progress == nil {
		o.progress = func(boost.Report) {}
	}
	f := &fitting{agg: aggregate.New(comm), params: p, options: o}
	r, err := f.run(ctx, data)
	if err != nil {
		f.agg.GiveUp(ctx, err)
		r = new(result)
	}
	r.params, r.traffic = f.params, f.agg.Traffic()
	return r, err
}

type fitting struct {
	agg     *aggregate.Aggregator
	params  params.Params
	options options
	file    *checkpointFile // nil without checkpoints
}

func (f *fitting) run(ctx context.Context, data *boost.Data) (*result, error) {
	started := time.Now()
	b, err := f.start(ctx, data)
	if err != nil {
		return nil, err
	}
	r := &result{resumed: b.Report().Rounds, setup: time.Since(started)}
	err = f.boost(ctx, b)
	// The last save also follows a failure, so that no round is lost.
	err = errors.Join(err, f.file.save(b.State()))
	if err != nil {
		return nil, err
	}
	r.roundsRun = b.Report().Rounds - r.resumed
	r.boosting = time.Since(started) - r.setup
	finished, err := b.Finish(ctx)
	if err != nil {
		return nil, err
	}
	r.Result = *finished
	return r, nil
}

func (f *fitting) start(ctx context.Context, data *boost.Data) (*boost.Booster, error) {
	o := boost.Options{Threads: f.options.threads, Consume: true, Note: f.options.note, Warn: f.options.warn}
	if f.options.checkpoint != "" {
		f.file = newCheckpointFile(f.options.checkpoint, f.agg.Rank(), f.agg)
		if err := f.file.open(f.params); err != nil {
			return nil, err
		}
		o.Resumable, o.Earlier = true, f.file.job.Earlier()
	}
	rows, err := boost.Prepare(ctx, f.agg, data, f.params, o)
	if err != nil {
		return nil, err
	}
	f.params = rows.Params
	var from boost.State
	if f.file != nil {
		from, err = f.file.resume(ctx, rows, o.Note)
		if err != nil {
			return nil, err
		}
	}
	dataset, err := rows.Bin(ctx, f.agg)
	if err != nil {
		return nil, err
	}
	return boost.NewBooster(ctx, f.agg, dataset, f.params, from)
}

func (f *fitting) boost(ctx context.Context, b *boost.Booster) error {
	if b.Report().Rounds > 0 {
		f.options.progress(b.Report())
	}
	for !b.Done() {
		report, err := b.Round(ctx)
		if err != nil {
			return err
		}
		if err := f.file.saveIfDue(b.State()); err != nil {
			return err
		}
		f.options.progress(report)
	}
	return nil
}
