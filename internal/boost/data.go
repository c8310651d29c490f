package boost

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// These keep every gradient, leaf and sum of hessians within float32.
const (
	maxLabel  = 1e30
	maxWeight = 1e20
)

// Source says where one party's rows are. Parties may differ in all of it.
type Source struct {
	Data, Valid string // Valid may be empty
	Ignore      []string
	Decimal     datafile.Decimal
}

// Data is one party's rows, checked as far as they can be without the others.
type Data struct {
	Train, Valid *datafile.Table    // Valid may be nil
	Features     []*datafile.Column // of Train
}

// Load reads and checks one party's files.
func Load(ctx context.Context, source Source, p Params, threads int) (*Data, error) {
	spec := datafile.Spec{Columns: map[string]datafile.Kind{}, Ignore: source.Ignore, Decimal: source.Decimal, Threads: threads}
	spec.Columns[p.Label] = LabelKind(p.Objective)
	if p.Weight != "" {
		spec.Columns[p.Weight] = datafile.Number
	}
	for _, name := range p.Categorical {
		spec.Columns[name] = datafile.Text
	}
	train, err := readLabelled(ctx, source.Data, spec, p)
	if err != nil {
		return nil, err
	}
	d := &Data{Train: train}
	label, weight := train.Column(p.Label), train.Column(p.Weight)
	for _, c := range train.Columns {
		if c == label || c == weight {
			continue
		}
		if len(c.Words) > model.MaxNames {
			return nil, &datafile.Error{Path: train.Path, Column: c.Name, Problem: fmt.Sprintf(
				"has more than the %d categories allowed; merge the rare ones, or leave the column out with --ignore", model.MaxNames)}
		}
		d.Features = append(d.Features, c)
		spec.Columns[c.Name] = c.Kind
	}
	if len(d.Features) == 0 {
		return nil, &datafile.Error{Path: train.Path, Problem: "has no column to learn from besides the label"}
	}
	if source.Valid != "" {
		spec.Others = datafile.Skip
		if d.Valid, err = readLabelled(ctx, source.Valid, spec, p); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// LabelKind says how to read the label column.
func LabelKind(objective model.Objective) datafile.Kind {
	if objective == model.Regression {
		return datafile.Number
	}
	return datafile.NumberOrText
}

func readLabelled(ctx context.Context, path string, spec datafile.Spec, p Params) (*datafile.Table, error) {
	t, err := datafile.Read(ctx, path, spec)
	if err != nil {
		return nil, err
	}
	return t, checkLabels(t, p)
}

func checkLabels(t *datafile.Table, p Params) error {
	label, weight := t.Column(p.Label), t.Column(p.Weight)
	if label.Mixed != nil && p.Objective == "" {
		label.Mixed.Problem += "; correct the cell, or if they are all classes, give --objective"
		return label.Mixed
	}
	if len(label.Words) > model.MaxNames {
		return tooManyClasses(t, label)
	}
	for row := range t.Rows {
		switch y := float64(label.At(row)); {
		case math.IsNaN(y):
			return t.ErrorAt(row, label.Name, "has no label; fill it in or delete the row")
		case float32(math.Abs(y)) > maxLabel:
			return t.ErrorAt(row, label.Name, fmt.Sprintf("holds a label beyond %g; use a larger unit", maxLabel))
		}
		if weight != nil && !(weight.At(row) >= 0 && weight.At(row) <= maxWeight) {
			return t.ErrorAt(row, weight.Name, fmt.Sprintf("needs a weight from 0 to %g", maxWeight))
		}
	}
	return checkClasses(t, label, p)
}

func tooManyClasses(t *datafile.Table, label *datafile.Column) error {
	return &datafile.Error{Path: t.Path, Column: label.Name, Problem: fmt.Sprintf(
		"has more than the %d classes allowed; check --label, and for a quantity use --objective regression", model.MaxNames)}
}

// Recode returns a function that turns a column's cells into a feature's values.
// A category that the feature does not know becomes missing.
func Recode(c *datafile.Column, f model.Feature) func(dst, cells []float32) []float32 {
	if !f.Categorical {
		return func(_, cells []float32) []float32 { return cells }
	}
	missing := float32(math.NaN())
	codes := make([]float32, len(c.Words))
	for i, word := range c.Words {
		if codes[i] = float32(slices.Index(f.Categories, word)); codes[i] < 0 {
			codes[i] = missing
		}
	}
	return func(dst, cells []float32) []float32 {
		dst = dst[:len(cells)]
		for i, v := range cells {
			if dst[i] = missing; v == v {
				dst[i] = codes[int(v)]
			}
		}
		return dst
	}
}
