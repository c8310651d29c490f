// Package crossval measures sets of parameters on held-out folds. Each fold is trained
// just as its rows would be alone, and all folds and candidates share each round trip.
package crossval

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Limits that the documentation states.
const (
	maxFolds      = 100
	maxCandidates = 1000
)

// A Plan says how to cross-validate. All parties must have the same.
type Plan struct {
	Folds int
	// Grid has an entry such as "max-depth=2,3,4" for each parameter to vary.
	Grid []string
	// Group names the column whose equal values keep rows in one fold, or is "".
	Group string
	// LeaveSiteOut makes each party's rows a fold, and ignores Folds.
	LeaveSiteOut bool
}

// Task is what the parties compare.
func (plan Plan) Task(p params.Params) agree.Task {
	axes, _ := plan.axes(p) // Validate reports it
	var grid []string
	for _, a := range axes {
		grid = append(grid, a.Name+"="+strings.Join(a.values, ","))
	}
	return agree.Task{Command: "cv", Flags: map[string]string{
		"folds": strconv.Itoa(plan.Folds), "grid": strings.Join(grid, " "), "group": frame.Key(plan.Group),
		"leave-site-out": strconv.FormatBool(plan.LeaveSiteOut),
	}}
}

// Validate names what is wrong with the plan, or with any of its candidates.
func (plan Plan) Validate(p params.Params) error {
	switch {
	case plan.Folds < 2 || plan.Folds > maxFolds:
		return p.Errorf("{folds} must be from 2 to %d", maxFolds)
	case plan.LeaveSiteOut && plan.Group != "":
		return p.Errorf("{leave-site-out} makes each site a fold, so it cannot keep groups together; remove it or {group}")
	}
	_, err := plan.candidates(p)
	return err
}

// An axis is one parameter of the grid.
type axis struct {
	params.Parameter
	values []string
}

// axes are in the order of the table, so the order in which they were given does not matter.
func (plan Plan) axes(p params.Params) ([]axis, error) {
	byName := map[string]axis{}
	for _, entry := range plan.Grid {
		a, err := parseAxis(entry, p)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.Name("grid"), err)
		}
		if _, repeated := byName[a.Name]; repeated {
			return nil, p.Errorf("{grid} names %s twice; give all its values in one list", a.Name)
		}
		byName[a.Name] = a
	}
	var axes []axis
	for _, parameter := range params.Table {
		if a, varied := byName[parameter.Name]; varied {
			axes = append(axes, a)
		}
	}
	return axes, nil
}

func parseAxis(entry string, p params.Params) (axis, error) {
	name, list, found := strings.Cut(entry, "=")
	name = strings.ReplaceAll(strings.TrimLeft(frame.Key(name), "-"), "_", "-")
	parameter, known := params.Find(name)
	switch {
	case !found:
		return axis{}, fmt.Errorf("%.80q is not a parameter and its values, such as max-depth=2,3,4", entry)
	case !known:
		return axis{}, fmt.Errorf("there is no parameter %.80q; use the name of one that holds a number, such as max-depth", name)
	case name == "tweedie-power":
		return axis{}, errors.New("deviances at different powers cannot be compared; fix the power")
	}
	a := axis{Parameter: parameter}
	for text := range strings.SplitSeq(list, ",") {
		if err := p.SetNumber(parameter, strings.TrimSpace(text)); err != nil {
			return axis{}, err
		}
		value := p.Values()[name]
		if slices.Contains(a.values, value) {
			return axis{}, fmt.Errorf("%s has the value %s twice; write a decimal with a point, and each value once", name, value)
		}
		if len(a.values) == maxCandidates {
			return axis{}, fmt.Errorf("%s has more than the %d values allowed; give fewer", name, maxCandidates)
		}
		a.values = append(a.values, value)
	}
	return a, nil
}

// candidates returns every combination of the grid's values, the last axis changing fastest.
func (plan Plan) candidates(p params.Params) ([]*Candidate, error) {
	axes, err := plan.axes(p)
	if err != nil {
		return nil, err
	}
	all := []*Candidate{{Params: p}}
	for _, a := range axes {
		if len(all)*len(a.values) > maxCandidates {
			return nil, p.Errorf("{grid} has more than the %d combinations allowed; give fewer values", maxCandidates)
		}
		var next []*Candidate
		for _, c := range all {
			for _, value := range a.values {
				varied := &Candidate{Params: c.Params, Flags: append(slices.Clone(c.Flags), Flag{a.Name, value})}
				err = errors.Join(err, varied.Params.SetNumber(a.Parameter, value))
				next = append(next, varied)
			}
		}
		all = next
	}
	for _, c := range all {
		if c.Params.Privacy != (params.Privacy{}) {
			return nil, p.Errorf("cross-validation sends exact sums, so it cannot be private; remove {epsilon} and the flags that go with it, or use train")
		}
		if err := c.Params.Validate(); err != nil {
			return nil, err
		}
	}
	return all, err
}
