package params

import (
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

func labelProblem(p Params) string {
	return unless(frame.Key(p.Label) != "", "must name the column to predict")
}

// sharedColumn is the problem of a column that is also the label or, if given, the weight.
func sharedColumn(p Params, column, weight string) string {
	switch frame.Key(column) {
	case "":
		return ""
	case frame.Key(p.Label):
		return p.Text("and {label} name the same column")
	case frame.Key(weight):
		return p.Text("and {weight} name the same column")
	}
	return ""
}

func weightProblem(p Params) string { return sharedColumn(p, p.Weight, "") }

func exposureProblem(p Params) string {
	if p.Exposure != "" && p.Objective != model.Poisson && p.Objective != model.Tweedie {
		return p.Text("is for {objective} poisson or tweedie")
	}
	return sharedColumn(p, p.Exposure, p.Weight)
}

func eventProblem(p Params) string {
	switch {
	case p.Event != "" && p.Objective != model.Cox:
		return p.Text("is for {objective} cox")
	case frame.Key(p.Event) == "" && p.Objective == model.Cox:
		return p.Text("must name a column for {objective} cox: 1 where the event was seen, and 0 where the row is censored")
	}
	return sharedColumn(p, p.Event, p.Weight)
}

func powerProblem(p Params) string {
	if p.TweediePower != defaultPower && p.Objective != model.Tweedie {
		return p.Text("is for {objective} tweedie")
	}
	return unless(p.TweediePower >= model.MinPower && p.TweediePower <= model.MaxPower,
		fmt.Sprintf("must be from %g to %g", model.MinPower, model.MaxPower))
}

func categoricalProblem(p Params) string {
	for _, name := range p.Categorical {
		if frame.Key(name) == "" || frame.Find(p.NonFeatures(), name) >= 0 {
			return fmt.Sprintf("must name features, and %q is not one", name)
		}
	}
	return ""
}

func schemaProblem(p Params) string {
	if p.Schema == nil {
		return ""
	}
	if p.Schema.Classes != nil && p.Objective.Quantity() {
		return fmt.Sprintf(p.Text("lists classes, but {objective} is %s; remove one of the two"), p.Objective)
	}
	for _, name := range p.Categorical {
		column := p.Schema.Column(name)
		if column == nil || column.Range != nil {
			return fmt.Sprintf(p.Text("must list %q, without a range, since {categorical} names it"), name)
		}
	}
	for _, name := range p.NonFeatures() {
		column := p.Schema.Column(name)
		if column != nil && column.Categories != nil {
			return fmt.Sprintf("gives categories for %q, which is no feature; list a label's under classes", name)
		}
	}
	return ""
}

func objectiveProblem(p Params) string {
	return unless(p.Objective == "" || slices.Contains(model.Objectives, p.Objective),
		fmt.Sprintf("must be binary, multiclass, regression, poisson, tweedie or cox, not %q", p.Objective))
}

func positiveClassProblem(p Params) string {
	return unless(p.PositiveClass == "" || p.Objective == "" || p.Objective == model.Binary, p.Text("is for {objective} binary"))
}

func pipelineProblem(p Params) string {
	const maxRate = 0.6
	return unless(!p.Pipeline || p.LearningRate <= maxRate, fmt.Sprintf(
		p.Text("needs a {learning-rate} of at most %g, since trees that grow at once would overshoot; lower it, or leave out {pipeline}"), maxRate))
}
