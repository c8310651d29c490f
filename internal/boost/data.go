package boost

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// These keep every gradient, leaf and sum of hessians within float32.
const (
	maxLabel  = 1e30
	maxWeight = 1e20
	maxAmount = 1e15 // of a label or an exposure, with a log link
)

// Data is one party's rows, checked as far as they can be without the others.
type Data struct {
	Train, Valid *frame.Frame    // Valid may be nil
	Features     []*frame.Column // of Train: all but those that the parameters name
}

// NewData checks one party's training rows.
func NewData(train *frame.Frame, p params.Params) (*Data, error) {
	p = p.Inherit()
	if err := checkLabels(train, p); err != nil {
		return nil, err
	}
	d := &Data{Train: train}
	for _, c := range train.Columns {
		if frame.Find(p.NonFeatures(), c.Name) >= 0 {
			continue
		}
		if len(c.Words) > model.MaxNames {
			return nil, &frame.Error{Source: train.Source, Column: c.Name, Problem: fmt.Sprintf(
				p.Text("has more than the %d categories allowed; if it is an identifier, leave it out with {ignore}, and otherwise merge the rare ones"), model.MaxNames)}
		}
		d.Features = append(d.Features, c)
	}
	if len(d.Features) == 0 {
		return nil, &frame.Error{Source: train.Source, Problem: "has no column to learn from besides the label"}
	}
	if p.Schema != nil {
		d.followSchema(p.Schema)
	}
	return d, cmp.Or(d.checkInitialFeatures(p), d.checkMonotone(p))
}

func (d *Data) checkMonotone(p params.Params) error {
	for _, constraint := range p.Constraints() {
		c := d.Train.Column(constraint.Feature)
		if !slices.Contains(d.Features, c) {
			return &frame.Error{Source: d.Train.Source, Problem: fmt.Sprintf(p.Text("has no feature %q; check the names in {monotone}"), constraint.Feature)}
		}
		if c.Kind == frame.Text {
			return &frame.Error{Source: d.Train.Source, Column: c.Name, Problem: p.Text("holds categories, which have no order; take it out of {monotone}")}
		}
	}
	return nil
}

// followSchema gives the features the schema's order and spelling, so that no party's header decides them.
func (d *Data) followSchema(s *study.Schema) {
	place := map[*frame.Column]int{}
	for i, listed := range s.Columns {
		if c := d.Train.Column(listed.Name); c != nil {
			place[c], c.Heading = i, listed.Name
		}
	}
	slices.SortStableFunc(d.Features, func(a, b *frame.Column) int { return place[a] - place[b] })
}

// SetValid checks and adds validation rows.
func (d *Data) SetValid(valid *frame.Frame, p params.Params) error {
	for _, c := range d.Features {
		other := valid.Column(c.Name)
		if other == nil || other.Kind != c.Kind {
			return &frame.Error{Source: valid.Source, Column: c.Name, Problem: "is missing, or of another kind than in the training rows; give both the same features"}
		}
	}
	d.Valid = valid
	return checkLabels(valid, p.Inherit())
}

func checkLabels(f *frame.Frame, p params.Params) error {
	label, weight := f.Column(p.Label), f.Column(p.Weight)
	if label == nil || weight == nil && p.Weight != "" {
		return &frame.Error{Source: f.Source, Problem: p.Text("lacks the column that {label} or {weight} names")}
	}
	listed := p.Schema != nil && p.Schema.Classes != nil
	if label.Mixed != nil && p.Objective == "" && !listed {
		mixed := *label.Mixed
		mixed.Problem += p.Text("; correct the cell, or if they are all classes, give {objective}")
		return &mixed
	}
	if len(label.Words) > model.MaxNames {
		return agree.TooManyClasses(f, p)
	}
	for row := range f.Rows {
		switch y := float64(label.At(row)); {
		case math.IsNaN(y):
			return f.ErrorAt(row, label.Name, "has no label; fill it in or delete the row")
		case float32(math.Abs(y)) > maxLabel:
			return f.ErrorAt(row, label.Name, fmt.Sprintf("holds a label beyond %g; use a larger unit", maxLabel))
		}
		if weight != nil && !(weight.At(row) >= 0 && weight.At(row) <= maxWeight) {
			return f.ErrorAt(row, weight.Name, fmt.Sprintf("needs a weight from 0 to %g", maxWeight))
		}
	}
	return cmp.Or(checkLogLink(f, p), agree.CheckClasses(f, p))
}

// checkLogLink checks counts, amounts and times, and the columns that go with them.
func checkLogLink(f *frame.Frame, p params.Params) error {
	if !p.Objective.LogLink() {
		return nil
	}
	problem := fmt.Sprintf(p.Text("needs a label from 0 to %g, since {objective} is %s"), maxAmount, p.Objective)
	if p.Objective == model.Cox {
		problem = fmt.Sprintf(p.Text("needs a time from 0 to %g; a censored row has its time too, and 0 in {event}"), maxAmount)
	}
	return cmp.Or(
		checkCells(f, p.Label, problem, func(y float32) bool { return y >= 0 && y <= maxAmount }),
		checkCells(f, p.Event, "needs 1 for an event or 0 for a censored row", func(v float32) bool { return v == 0 || v == 1 }),
		checkCells(f, p.Exposure, fmt.Sprintf("needs an exposure from %g to %g; delete the row if it was never at risk", 1/maxAmount, maxAmount),
			func(v float32) bool { return v >= 1/maxAmount && v <= maxAmount }))
}

// checkCells refuses the first of a column's numbers that is not allowed. An empty name is no column.
func checkCells(f *frame.Frame, name, problem string, allowed func(float32) bool) error {
	if name == "" {
		return nil
	}
	c := f.Column(name)
	if c == nil {
		return &frame.Error{Source: f.Source, Column: name, Problem: "is missing; add it"}
	}
	for row := range f.Rows {
		if c.Kind != frame.Number || !allowed(c.At(row)) {
			return f.ErrorAt(row, c.Name, problem)
		}
	}
	return nil
}
