// Package assess measures a finished model for a report: its metrics with intervals, its ROC curves and its
// calibration, over all parties from sums, and on this party's own rows with nothing sent.
package assess

import (
	"context"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
)

// leastRows is the smallest group of rows behind a figure or a point of a curve.
const leastRows = 10

// Scored are one party's rows, with a model's margins and with hashes. Rows of one hash are resampled together.
type Scored struct {
	Model  *model.Model
	Set    *block.Set // for the number of rows and the scale of weights
	States []*block.State
	// Pooled is nil if the rows have not yet been measured together.
	Pooled *metric.Report
}

// An Assessment is the same at every party, apart from Own.
type Assessment struct {
	Pooled    Performance
	Intervals map[*metric.Metric]Interval // none for too few rows
	Own       *Performance                // nil if this party is the only one, or if it or the others have too few rows
}

// Performance is a model's on some rows.
type Performance struct {
	metric.Report
	ROC         [][]Point // by output, for a classifier: the false and the true positive rate
	Calibration [][]Point // by output: what was predicted, and what was observed
}

// A Point is one of a curve.
type Point struct{ X, Y float64 }

// An Interval holds a metric's true value 95 times in 100.
type Interval struct{ Low, High float64 }

// sum adds what walk visits over some set of parties.
type sum func(walk func(*aggregate.Packer)) error

// Assess takes up to four calls. It returns nil if the rows are too few to show.
func Assess(ctx context.Context, agg *aggregate.Aggregator, rows Scored) (*Assessment, error) {
	if rows.Set.Total < leastRows {
		return nil, nil
	}
	pooled := func(walk func(*aggregate.Packer)) error { return agg.Sum(ctx, aggregate.Assessment, walk) }
	t, err := tabulate(rows, rows.Set.Total, pooled)
	if err != nil {
		return nil, err
	}
	report, err := t.measure(pooled)
	if err != nil {
		return nil, err
	}
	a := &Assessment{Pooled: t.performance(report)}
	a.Intervals, err = bootstrap(t, report, pooled)
	if err != nil {
		return nil, err
	}
	var own int64
	for _, s := range rows.States {
		own += int64(s.Rows)
	}
	others := rows.Set.Total - own // their figures would follow from the two that are shown
	if agg.Parties() == 1 || own < leastRows || others > 0 && others < leastRows {
		return a, nil
	}
	t, err = tabulate(rows, own, func(func(*aggregate.Packer)) error { return context.Cause(ctx) })
	if err != nil {
		return nil, err
	}
	a.Own = new(t.performance(measureOwn(rows)))
	a.Own.Rows = own
	return a, nil
}

func (t *table) measure(sum sum) (metric.Report, error) {
	if t.Pooled != nil {
		return *t.Pooled, nil
	}
	if t.Model.Objective == model.Cox {
		report := metric.Report{Rows: t.rows}
		if influence, concordance := t.influence(); influence != nil {
			report.Values = []metric.Value{{Metric: metric.Concordance, Value: concordance}}
		}
		return report, nil
	}
	pass := objective.Measure(t.Model, t.Set, t.States, exactmath.Scales{}, true, 1)
	err := sum(func(p *aggregate.Packer) { pass.Walk(p, t.Set) })
	return pass.Report(objective.Of(t.Model).Metrics(), t.Set), err
}

func measureOwn(rows Scored) metric.Report {
	if rows.Model.Objective == model.Cox {
		return objective.ExactSurvival(rows.States)
	}
	pass := objective.Measure(rows.Model, rows.Set, rows.States, exactmath.Scales{}, true, 1)
	return pass.Report(objective.Of(rows.Model).Metrics(), rows.Set)
}
