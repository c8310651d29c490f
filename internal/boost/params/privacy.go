package params

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/zcdp"
)

// Privacy holds the parameters of differential privacy. Each is 0 if it was not given.
type Privacy struct {
	Epsilon, Delta float64
	Colluders      int
}

// Private reports whether any of them was given.
func (p Privacy) Private() bool { return p != Privacy{} }

// WithDefaults fills in those that were not given.
func (p Privacy) WithDefaults() Privacy {
	return Privacy{p.Epsilon, cmp.Or(p.Delta, zcdp.DefaultDelta), cmp.Or(p.Colluders, 1)}
}

// [Params.Validate] refuses all three, so that no code which shares exact sums can overlook them.
var privacyTable = []Parameter{
	{Name: "epsilon", Usage: "use differential privacy, with this limit on what the results reveal about one row; it needs {schema}", Auto: "none",
		ShapesData: true, Field: func(p *Params) any { return &p.Epsilon },
		problem: func(p Params) string {
			return unless(p.Epsilon == 0, "cannot be used here, since this shares exact sums; only training one model and describing can be private")
		}},
	{Name: "delta", Usage: "the small chance that the limit of {epsilon} does not hold", Auto: "1e-5", ShapesData: true,
		Field:   func(p *Params) any { return &p.Delta },
		problem: func(p Params) string { return unless(p.Delta == 0 || p.Epsilon != 0, p.Text("needs {epsilon}")) }},
	{Name: "colluders", Usage: "{epsilon} holds even if this many parties share what they know with the hub", Auto: "1", ShapesData: true,
		Field:   func(p *Params) any { return &p.Colluders },
		problem: func(p Params) string { return unless(p.Colluders == 0 || p.Epsilon != 0, p.Text("needs {epsilon}")) }},
}

// withPrivacy lists the only parameters that a private run can have.
var withPrivacy = []string{"label", "categorical", "schema", "objective", "positive-class", "epsilon", "delta", "colluders"}

// PrivateValues is [Params.Values] for a private run, without the parameters that it has no use for.
func (p Params) PrivateValues() map[string]string {
	p.Privacy = p.WithDefaults()
	values := p.Values()
	maps.DeleteFunc(values, func(name, _ string) bool { return !slices.Contains(withPrivacy, name) })
	return values
}

// AsksForPrivacy is [Privacy.Private] for a caller who knows which parameters were given, so that an epsilon of 0 is not taken for none.
func (p Params) AsksForPrivacy(given []string) bool {
	return p.Private() || slices.ContainsFunc(privacyTable, func(parameter Parameter) bool { return slices.Contains(given, parameter.Name) })
}

// ValidatePrivate stands in for [Params.Validate] in a private run. A parameter in given counts even if it has its default value.
func (p Params) ValidatePrivate(given ...string) error {
	problems := []error{p.ValidatePrivacy(given...)}
	defaults := Defaults()
	for _, parameter := range Table {
		set := slices.Contains(given, parameter.Name) || !reflect.DeepEqual(parameter.Field(&p), parameter.Field(&defaults))
		if set && !slices.Contains(withPrivacy, parameter.Name) {
			problems = append(problems, p.Errorf("%s cannot be used with {epsilon}, whose trainer has no such setting; leave it out", p.Name(parameter.Name)))
		}
	}
	if !slices.Contains([]model.Objective{"", model.Binary, model.Multiclass, model.Regression}, p.Objective) {
		problems = append(problems, p.Errorf("{objective} %.40q cannot be used with {epsilon}; give binary, multiclass or regression", p.Objective))
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	p.Privacy = Privacy{}
	return p.Validate()
}

// ValidatePrivacy checks the three parameters of privacy alone.
func (p Params) ValidatePrivacy(given ...string) error {
	values := p.WithDefaults()
	if slices.Contains(given, "delta") {
		values.Delta = p.Delta
	}
	if slices.Contains(given, "colluders") {
		values.Colluders = p.Colluders
	}
	if p.Epsilon == 0 && !slices.Contains(given, "epsilon") {
		return p.Errorf("{delta} and {colluders} need {epsilon}")
	}
	var problems []error
	check := func(name string, value, least, most float64) {
		if !(value >= least && value <= most) {
			problems = append(problems, fmt.Errorf("%s must be from %v to %v", p.Name(name), least, most))
		}
	}
	check("epsilon", values.Epsilon, zcdp.MinEpsilon, zcdp.MaxEpsilon)
	check("delta", values.Delta, zcdp.MinDelta, zcdp.MaxDelta)
	if values.Colluders < 1 {
		problems = append(problems, p.Errorf("{colluders} must be at least 1, since each party knows its own noise"))
	}
	return errors.Join(problems...)
}
