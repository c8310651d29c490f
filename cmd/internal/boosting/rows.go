package boosting

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// rows collects a party's columns, and decides what each of them is.
type rows struct {
	request Request
	params  params.Params
	model   *model.Model // to apply or to continue; may be nil

	train, valid *frame.Frame // valid may be nil
	groups       []uint64
	withheld     []string
	labels       map[string]string // this party's spelling of each class, by its key
	names        map[string]string // and of each column
}

func same(a, b string) bool { return frame.Key(a) == frame.Key(b) }

func (r *rows) frameFor(c Column) *frame.Frame {
	if r.train == nil {
		r.train = newFrame(spell("data"), len(c.Values))
	}
	if !c.Valid {
		return r.train
	}
	if r.valid == nil {
		r.valid = newFrame(spell("valid"), len(c.Values))
	}
	return r.valid
}

func (r *rows) add(c Column) (err error) {
	f := r.frameFor(c)
	refuse := func(problem string) error { return &frame.Error{Source: f.Source, Column: c.Name, Problem: problem} }
	switch {
	case !r.uses(c):
		return nil
	case frame.Key(c.Name) == "" || f.Column(c.Name) != nil:
		return refuse("has no name, or that of another column, apart from letter case and spaces; rename it")
	case c.Unusable != "":
		return refuse(fmt.Sprintf("has the type %s; turn it into numbers or categories, or drop it", c.Unusable))
	case f.Rows > frame.MaxRows:
		return refuse(fmt.Sprintf("has more than the %d rows allowed; use a sample of them", frame.MaxRows))
	case len(c.Values) != f.Rows:
		return refuse(fmt.Sprintf("has %d values for %d rows; give one for each", len(c.Values), f.Rows))
	case same(c.Name, r.request.Plan.Group):
		r.groups, err = crossval.HashGroups(f, c.Name, c.cells())
		return err
	}
	column, err := r.read(f, c)
	if err == nil {
		f.Add(column)
	}
	if !c.Valid {
		r.names[frame.Key(c.Name)] = c.Name
	}
	return err
}

// uses reports whether the job needs a column.
func (r *rows) uses(c Column) bool {
	p := r.params
	named := slices.Concat(p.NonFeatures(), []string{r.request.Plan.Group, r.request.By})
	switch {
	case frame.Key(c.Name) != "" && frame.Find(named, c.Name) >= 0:
		return true
	case r.request.applies():
		return r.feature(c.Name) != nil
	case c.Valid:
		return r.train.Column(c.Name) != nil
	}
	if p.Schema != nil {
		return p.Schema.Column(c.Name) != nil
	}
	// That is a saved data frame's index, which the command skips too.
	return !same(c.Name, "Unnamed: 0") || r.feature(c.Name) != nil
}

func (r *rows) feature(name string) *model.Feature {
	if r.model == nil {
		return nil
	}
	// Names mostly match as they are, and that is much quicker to find.
	i := slices.IndexFunc(r.model.Features, func(f model.Feature) bool { return f.Name == name })
	if i < 0 {
		i = slices.IndexFunc(r.model.Features, func(f model.Feature) bool { return same(f.Name, name) })
	}
	if i < 0 {
		return nil
	}
	return &r.model.Features[i]
}

// rule is what the schema says of a column, if anything.
func (r *rows) rule(name string) study.Column {
	if s := r.params.Schema; s != nil && s.Column(name) != nil {
		return *s.Column(name)
	}
	return study.Column{}
}

func (r *rows) read(f *frame.Frame, c Column) (*frame.Column, error) {
	missing := r.rule(c.Name).Missing
	switch {
	case r.request.Classifies && same(c.Name, r.params.Label):
		return r.classes(f, c.worded())
	case frame.Find(r.params.NonFeatures(), c.Name) >= 0:
		return c.numbers(f, missing, "give numbers")
	case r.holdsCategories(c):
		return c.text(missing), nil
	}
	remedy := "if it holds categories, whose names the other parties may see, list it in categorical or give it the category dtype, and otherwise drop it"
	if r.request.applies() {
		remedy = "the model was trained on numbers there"
	}
	column, err := c.numbers(f, missing, remedy)
	// Among numbers a word is a slip, which a description refuses too.
	if err != nil && r.request.Command == "describe" && r.params.Schema == nil && !c.hasNumbers() {
		r.withheld = append(r.withheld, frame.Tidy(c.Name))
		return c.withheld(missing), nil
	}
	return column, err
}

func (r *rows) holdsCategories(c Column) bool {
	feature, rule := r.feature(c.Name), r.rule(c.Name)
	switch {
	case c.Valid:
		return r.train.Column(c.Name).Kind == frame.Text
	case frame.Find(r.params.Categorical, c.Name) >= 0 || same(c.Name, r.request.By):
		return true
	case feature != nil:
		return feature.Categorical
	case r.params.Schema != nil:
		return rule.Categories != nil
	}
	return c.Categorical
}

// classes reads a classifier's labels, as numbers if the command would.
func (r *rows) classes(f *frame.Frame, c Column) (*frame.Column, error) {
	missing, own := r.rule(c.Name).Missing, map[string]string{}
	for _, word := range c.Words {
		key := frame.Key(datafile.Name(word))
		if other, seen := own[key]; seen && key != "" {
			return nil, &frame.Error{Source: f.Source, Column: c.Name, Problem: "spells one class in two ways; spell it alike in every row",
				Detail: fmt.Sprintf("they are %.80q and %.80q", other, word)}
		}
		own[key] = word
	}
	if !c.Valid {
		r.labels = own
	}
	column := c.text(missing)
	// Left to infer the objective, the trainer would take other numbers than these for quantities.
	const mostInferred = 20
	small := func(name string) bool {
		n, err := strconv.Atoi(name)
		return err == nil && n >= -1 && n <= 255
	}
	if slices.ContainsFunc(column.Words, func(name string) bool { return !small(name) }) ||
		r.params.Objective == "" && len(column.Words) > mostInferred {
		return column, nil
	}
	for i, word := range c.Words {
		c.Words[i] = datafile.Name(word)
	}
	return c.numbers(f, missing, "spell the classes alike")
}

// finish checks that no column is lacking, and applies the schema.
func (r *rows) finish() error {
	p := r.params
	needed := slices.Concat(p.Categorical, p.NonFeatures())
	if r.request.By != "" {
		needed = append(needed, r.request.By)
	}
	if p.Schema != nil && !r.request.applies() {
		for _, c := range p.Schema.Columns {
			needed = append(needed, c.Name)
		}
	}
	for _, name := range needed {
		if r.train.Column(name) == nil && !same(name, r.request.Plan.Group) {
			return &frame.Error{Source: r.train.Source, Problem: fmt.Sprintf("has no column %q; add it, or correct the parameter or the schema that names it", name)}
		}
	}
	if err := p.Schema.Apply(r.train, p.Label); err != nil || r.valid == nil {
		return err
	}
	return p.Schema.Apply(r.valid, p.Label)
}
