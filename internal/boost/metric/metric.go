// Package metric measures a model on all parties' rows, from sums alone.
package metric

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// A Metric is one measure of fit.
type Metric struct {
	Key    string // in JSON
	Format string // for people, with one verb
	// of returns the value, if the rows define one, and the most by which it can be off.
	of func(t *Tally, weights exactmath.Scale) (value, doubt float64, defined bool)
}

// A Tally is what the metrics need to have added up over rows. Weights are quantised.
type Tally struct {
	Loss            exactmath.Sum
	Weight, Correct int64     // for Cox, Weight is that of the events
	Scores          [][]int64 // for each output: by cell, and negative or positive; nil if AUC is not wanted
	Risks           [][]int64 // for each cell of time: by cell of risk, and censored or event; nil if concordance is not wanted
}

// Merge adds another thread's tally.
func (t *Tally) Merge(other *Tally) {
	exactmath.AddInto(t.Loss[:], other.Loss[:])
	t.Weight += other.Weight
	t.Correct += other.Correct
	for k, cells := range other.Scores {
		exactmath.AddInto(t.Scores[k], cells)
	}
	for i, cells := range other.Risks {
		exactmath.AddInto(t.Risks[i], cells)
	}
}

// Walk visits the tally of a set of rows, to sum it.
func (t *Tally) Walk(p *aggregate.Packer, rows *block.Set) {
	if rows.Total == 0 {
		return
	}
	width := exactmath.BitsFor(rows.Total) + rows.Weights.RowBits()
	p.Sum(&t.Loss, rows.Total)
	p.Unsigned(&t.Weight, width)
	p.Unsigned(&t.Correct, width)
	for _, cells := range t.Scores {
		p.Counts(cells, width)
	}
	for i, cells := range t.Risks {
		p.Counts(cells, exactmath.BitsFor(rows.TimeRows[i])+rows.Weights.RowBits())
	}
}

func (t *Tally) meanLoss(weights exactmath.Scale) float64 {
	return max(t.Loss.Value(), 0) / (float64(t.Weight) * weights.Unit())
}

// Report returns those of the metrics that a summed tally defines.
func (t *Tally) Report(metrics []*Metric, rows *block.Set) Report {
	report := Report{Rows: rows.Total}
	if t.Weight == 0 {
		return report
	}
	for _, m := range metrics {
		value, doubt, defined := m.of(t, rows.Weights)
		if defined {
			report.Values = append(report.Values, Value{m, value, doubt})
		}
	}
	return report
}

// A Report says how well a model fits a set of rows.
type Report struct {
	Rows   int64
	Values []Value // the loss first; none if no row has any weight
}

// Value is one metric's.
type Value struct {
	*Metric
	Value float64
	Doubt float64 // the most by which it can differ from the exact figure
}

// Loss is what early stopping follows. It is 0 if no row has any weight.
func (r Report) Loss() float64 {
	if len(r.Values) == 0 {
		return 0
	}
	return r.Values[0].Value
}

// WithLoss returns a report on the same rows, with that loss and no other metric.
func (r Report) WithLoss(loss float64) Report {
	if len(r.Values) > 0 {
		r.Values = []Value{{Metric: r.Values[0].Metric, Value: loss}}
	}
	return r
}

// Has reports whether the rows define a metric.
func (r Report) Has(m *Metric) bool {
	return slices.ContainsFunc(r.Values, func(v Value) bool { return v.Metric == m })
}

// MarshalJSON writes one object, with the metrics in their order.
func (r Report) MarshalJSON() ([]byte, error) {
	text := fmt.Appendf(nil, `{"rows":%d`, r.Rows)
	for _, v := range r.Values {
		value, err := json.Marshal(v.Value)
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, `,%q:%s`, v.Key, value)
		if v.Doubt != 0 {
			text = fmt.Appendf(text, `,"%s_error":%v`, v.Key, v.Doubt)
		}
	}
	return append(text, '}'), nil
}
