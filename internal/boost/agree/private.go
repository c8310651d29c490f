package agree

import (
	"cmp"
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// AgreePrivately is [Party.Agree] for a private run: one hello, and no sum. Its command has a name of its
// own, so a party with privacy and one without refuse each other before anything of their rows has left.
// It needs no frames.
func (party *Party) AgreePrivately(ctx context.Context, features []model.Feature) error {
	party.Task.Command = cmp.Or(party.Task.Command, "train") + " with differential privacy (epsilon)"
	party.Params.Privacy = party.Params.WithDefaults()
	party.agreed.Model = new(model.Model)
	for _, f := range features {
		column := &frame.Column{Name: f.Name}
		if f.Categorical {
			column.Kind = frame.Text
		}
		party.Features = append(party.Features, column)
	}
	_, err := party.agreeFeatures(ctx)
	return err
}

// DeclaredFeatures describes columns by the schema alone, in its order. Nothing in the result depends on a row.
func DeclaredFeatures(columns []*frame.Column, p params.Params) (features []model.Feature, err error) {
	if p.Schema == nil {
		return nil, p.Errorf("{epsilon} needs {schema}, since the names of classes and categories must not come from the rows")
	}
	kinds := map[string]frame.Kind{}
	for _, c := range columns {
		kinds[frame.Key(c.Name)] = c.Kind
	}
	for _, listed := range p.Schema.Columns {
		kind, read := kinds[frame.Key(listed.Name)]
		if !read {
			continue
		}
		delete(kinds, frame.Key(listed.Name))
		if (kind == frame.Text) != (listed.Categories != nil) {
			return nil, p.Errorf("with {epsilon}, the column %q must either hold numbers or have its categories listed in {schema}", listed.Name)
		}
		f := model.Feature{Name: listed.Name, Categorical: kind == frame.Text, Categories: sortNames(slices.Clone(listed.Categories))}
		if !model.Writable(f.Name) {
			f.Name = frame.Tidy(f.Name)
		}
		features = append(features, f)
	}
	for name := range kinds {
		return nil, p.Errorf("with {epsilon}, {schema} must list the column %q; list it, or leave it out", name)
	}
	return features, nil
}

// DeclaredModel returns a model without trees, whose objective, classes and features come from the parameters alone.
func DeclaredModel(columns []*frame.Column, p params.Params) (*model.Model, error) {
	features, err := DeclaredFeatures(columns, p)
	if err != nil {
		return nil, err
	}
	m := &model.Model{Objective: model.Regression, Label: frame.Key(p.Label), Features: features, Schema: p.Schema}
	if p.Objective == model.Regression {
		return m, nil
	}
	if p.Schema.Classes == nil {
		return nil, p.Errorf("with {epsilon}, the labels cannot say what to predict; list their classes in {schema}, or give {objective} regression")
	}
	party := Party{Params: p, agreed: Agreement{Model: m}}
	return m, party.setClasses(sortNames(slices.Clone(p.Schema.Classes)))
}
