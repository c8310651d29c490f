package boost

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// checkInitialFeatures refuses rows whose features are not those of the model that they continue.
func (d *Data) checkInitialFeatures(p params.Params) error {
	if p.InitModel == nil {
		return nil
	}
	refuse := func(column, problem string) error {
		return &frame.Error{Source: d.Train.Source, Column: column, Problem: p.Text(problem)}
	}
	unused := map[*frame.Column]bool{}
	for _, c := range d.Features {
		unused[c] = true
	}
	for _, f := range p.InitModel.Features {
		c := d.Train.Column(f.Name)
		switch {
		case !unused[c]:
			return refuse(f.Name, "is a feature of {init-model}, but not of these rows; add it, if need be with empty cells")
		case f.Categorical != (c.Kind == frame.Text):
			return refuse(f.Name, "holds categories here and numbers in {init-model}, or the reverse; check {categorical}")
		}
		delete(unused, c)
	}
	extra := slices.IndexFunc(d.Features, func(c *frame.Column) bool { return unused[c] })
	if extra >= 0 {
		return refuse(d.Features[extra].Name, "is no feature of {init-model}; leave it out with {ignore}, or train afresh")
	}
	return nil
}

// continueFrom gives each row the initial model's margins. They come from the row's values, since that
// model's thresholds need not be edges of the new bins. A class that it lacks begins at its entry in starts.
func (r *Rows) continueFrom(ctx context.Context, starts []float32) error {
	r.Model.Base = r.Params.InitModel.Base
	r.base = make([]float32, r.Model.Outputs())
	r.initial = r.Params.InitModel.TreesFor(r.Model, starts)
	initial := *r.Model
	initial.Trees = r.initial
	for _, set := range []*block.Set{&r.Train, &r.Valid} {
		if set.Frame == nil {
			continue
		}
		margins, err := Margins(ctx, &initial, set.Frame, r.options.Threads)
		if err != nil {
			return err
		}
		for i, b := range set.Blocks {
			for _, output := range margins {
				b.Initial = append(b.Initial, output[i*block.MaxRows:][:b.Rows])
			}
		}
	}
	r.options.Note(fmt.Sprintf(r.Params.Text("adding to the %d rounds of {init-model}"), len(r.initial)/r.Model.Outputs()))
	return nil
}
