package params

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// Inherit takes from the initial model, if there is one, what it says of the rows and p leaves out.
// Call it before reading rows, since it may add a schema and name more columns.
func (p Params) Inherit() Params {
	m := p.InitModel
	if m == nil {
		return p
	}
	p.Objective = cmp.Or(p.Objective, m.Objective)
	p.Exposure = cmp.Or(p.Exposure, m.Exposure)
	p.Event = cmp.Or(p.Event, m.Event)
	p.Schema = cmp.Or(p.Schema, m.Schema)
	p.Categorical, p.Monotone = slices.Clip(p.Categorical), slices.Clip(p.Monotone)
	for _, f := range m.Features {
		if f.Categorical && frame.Find(p.Categorical, f.Name) < 0 {
			p.Categorical = append(p.Categorical, f.Name)
		}
		if f.Direction != 0 && p.Direction(f.Name) == 0 {
			p.Monotone = append(p.Monotone, Constraint{f.Name, f.Direction}.String())
		}
	}
	return p
}

func initModelProblem(p Params) string {
	m := p.InitModel
	switch {
	case m == nil:
		return ""
	case len(m.Trees) == 0:
		return "has no trees; train without it"
	case p.Objective != "" && p.Objective != m.Objective:
		return fmt.Sprintf(p.Text("is a %s model, but {objective} is %s; leave that out"), m.Objective, p.Objective)
	case m.Objective == model.Tweedie && float32(p.TweediePower) != m.Power:
		return fmt.Sprintf(p.Text("has the power %[1]g; give {objective} tweedie and {tweedie-power} %[1]g"), m.Power)
	case p.Exposure != "" && m.Exposure == "":
		return p.Text("was trained without {exposure}, so its predictions are not rates; leave that out, or train afresh")
	case m.Objective == model.Binary && p.PositiveClass != "" && frame.Find(m.Classes, p.PositiveClass) != 1:
		return p.Text("has another {positive-class}; leave that out")
	}
	for _, f := range m.Features {
		if d := p.Direction(f.Name); d != 0 && d != f.Direction {
			return fmt.Sprintf(p.Text("was trained without {monotone} %s, which more trees cannot make true; leave that out, or train afresh"), Constraint{f.Name, d})
		}
	}
	return ""
}
