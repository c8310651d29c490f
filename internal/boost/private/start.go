package private

import (
	"context"
	"errors"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/private/noise"
)

// Options are what each party chooses for itself.
type Options struct {
	Threads int
	// Spend records the run's cost durably, or refuses it. It is called once the parties
	// have agreed, and before anything is released. The others never see its error.
	Spend func(Guarantee) error
	// Progress may be nil.
	Progress func(round int)
}

// Disclosures describes to a site's auditors what a private run sends, in place of [aggregate.Disclosures].
var Disclosures = map[aggregate.Disclosure]string{
	aggregate.Names:       "the parameters, a hash of the schema, the names of its columns, whether validation rows were given, and the model's hash",
	aggregate.Counts:      "with noise: rows by class or group, and by range or category of each column",
	aggregate.Histograms:  "with noise: gradients and hessians by feature and bin",
	aggregate.Metrics:     "with noise: validation rows by class and score, or their errors; noise alone from a party that has none",
	aggregate.Description: "with noise: the totals and squares of each column of numbers",
}

// CannotStart ends the job for all, and returns the cause. The others are not told it,
// since even a line's number or the kind of a mistake says something about the rows.
func CannotStart(agg *aggregate.Aggregator, cause error) error {
	_ = agg.Fail(errors.New("it cannot start; its own output says why"))
	return cause
}

// start has the parties agree, and this one pay.
func start(ctx context.Context, agg *aggregate.Aggregator, p params.Params, task agree.Task, features []model.Feature, o Options) (*mechanism, error) {
	party := agree.Party{Aggregator: agg, Params: p, Task: task}
	if err := party.AgreePrivately(ctx, features); err != nil {
		return nil, err
	}
	g := NewGuarantee(p.Privacy, agg.Parties(), agg.Masked())
	if err := o.Spend(g); err != nil {
		return nil, CannotStart(agg, err)
	}
	return &mechanism{Guarantee: g, agg: agg, noise: noise.New().Gaussian}, nil
}
