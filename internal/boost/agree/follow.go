package agree

import (
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

const objectiveFlag = "objective"

// spreadRegression gives one party's regression to the hellos that have no objective, and reports whether this party's
// is among those. No other objective spreads, since classes would make a party announce its labels.
func (party *Party) spreadRegression(all []hello) (follows bool) {
	const regression = string(model.Regression)
	given := slices.ContainsFunc(all, func(h hello) bool { return h.Flags[objectiveFlag] == regression })
	if !given || party.Task.Command != "" {
		return false
	}
	for _, h := range all {
		if objective, listed := h.Flags[objectiveFlag]; listed && objective == "" {
			h.Flags[objectiveFlag] = regression
		}
	}
	return party.Params.Objective == ""
}

// followRegression goes on as if this party had given that objective.
func (party *Party) followRegression() error {
	p, label := &party.Params, party.Train.Column(party.Params.Label)
	if label.Kind == frame.Text {
		return party.Aggregator.Fail(&frame.Error{Source: party.Train.Source, Column: label.Name,
			Problem: p.Text("holds classes, but another party's {objective} is regression; give all parties the same")})
	}
	p.Objective = model.Regression
	party.Note(p.Text("{objective} is regression, as another party gave it"))
	return nil
}
