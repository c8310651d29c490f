package training

import (
	"context"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
)

// train is the task of fedcomm train.
type train struct{}

func (train) command() string { return "train" }

func (train) flags() map[string]string { return nil }

func (train) load(ctx context.Context, t Training) (*loaded, error) {
	t.earlier = checkpointedModel(t.Checkpoint)
	return load(ctx, t.Source, t.Params)
}

func (train) run(ctx context.Context, t Training, agg *aggregate.Aggregator, files *loaded, o job.Options) (*job.Result, error) {
	if t.Checkpoint != "" {
		o.Checkpoint = newCheckpointFile(t.Checkpoint, agg.Rank(), agg)
	}
	return job.Train(ctx, agg, files.data, files.params, o)
}

func (train) summary(_ Training, r *job.Result) string { return modelSummary(r) }

func (train) json(Training, *job.Result) any { return nil }
