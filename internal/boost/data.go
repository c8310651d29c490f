package boost

import (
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
)

// Data is one party's rows, checked as far as they can be without the others.
type Data struct {
	Train, Valid *frame.Frame    // Valid may be nil
	Features     []*frame.Column // of Train: all but the label and the weight
}

// NewData checks one party's training rows.
func NewData(train *frame.Frame, p params.Params) (*Data, error) {
	if err := checkLabels(train, p); err != nil {
		return nil, err
	}
	d := &Data{Train: train}
	label, weight := train.Column(p.Label), train.Column(p.Weight)
	for _, c := range train.Columns {
		if c == label || c == weight {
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
	return d, nil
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
	return checkLabels(valid, p)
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
	return agree.CheckClasses(f, p)
}
