package training

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/private"
	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/datafile"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// Reading says how one party's files were saved.
type Reading struct {
	Decimal         datafile.Decimal
	Sheet, Encoding string
	Rename          map[string]string
	Threads         int

	rowByRow bool // no row may decide how others are read, since noise hides a change of one row only
}

// Source says where one party's rows are. Parties may differ in all of it, but for the content of the schema and the initial model.
type Source struct {
	Data, Valid, SchemaFile string // the last two may be empty
	InitModelFile           string // may be empty
	Ignore                  []string
	Reading

	keep    []string     // columns whose cells are also kept as written
	earlier *model.Model // of a checkpoint if the job resumes, or else the initial one
}

// inputs are the paths of the files to read, some of which may be empty.
func (s *Source) inputs() []*string {
	return []*string{&s.Data, &s.Valid, &s.SchemaFile, &s.InitModelFile}
}

// Flag spells a parameter as the command does.
func Flag(name string) string { return "--" + name }

// readTable reads the columns that spec names, under a schema that may be nil.
func (r Reading) readTable(ctx context.Context, path string, spec datafile.Spec, schema *study.Schema, label string) (*datafile.Table, error) {
	spec.Decimal, spec.NoCommas, spec.Rename = r.Decimal, r.rowByRow, r.Rename
	spec.Sheet, spec.Encoding = r.Sheet, r.Encoding
	spec.Threads, spec.Memory = r.Threads, memory.Free()/3*2 // the rest is for garbage, and then for bins
	if schema != nil {
		spec.Missing = map[string][]string{}
		for _, c := range schema.Columns {
			spec.Missing[c.Name] = c.Missing
		}
	}
	t, err := datafile.Read(ctx, path, spec)
	if err != nil {
		return nil, err
	}
	if r.rowByRow && t.Dropped != "" {
		return nil, fmt.Errorf("%s: with --epsilon, the other rows must not decide that a row is left out; delete %s", t.Source, t.Dropped)
	}
	return t, schema.Apply(t.Frame, label)
}

// loaded is one party's files.
type loaded struct {
	params       params.Params   // with the schema and the initial model
	train, valid *datafile.Table // valid may be nil
	data         *boost.Data
	groups       []uint64 // for cv
	withheld     []string // for describe

	// For a private run, its ledger and one of the others.
	ledger      ledger.Ledger
	training    *private.Training
	description *private.Description
}

// complete reads the parameters that are files.
func (s Source) complete(p params.Params) (_ params.Params, err error) {
	if s.SchemaFile == "" && s.InitModelFile == "" {
		return p, nil
	}
	if s.SchemaFile != "" {
		p.Schema, err = loadSchema(s.SchemaFile)
		if err != nil {
			return p, err
		}
	}
	if s.InitModelFile != "" {
		p.InitModel, err = loadModel(s.InitModelFile)
		if err != nil {
			return p, fmt.Errorf("cannot read --init-model: %w", err)
		}
	}
	p = p.Inherit()
	for _, name := range p.Categorical {
		if frame.Find(s.Ignore, name) >= 0 {
			return p, fmt.Errorf("%q is in --ignore, but is a feature of --init-model; read it, or train afresh", name)
		}
	}
	if p.Private() {
		return p, p.ValidatePrivate()
	}
	return p, p.Validate()
}

func load(ctx context.Context, source Source, p params.Params) (*loaded, error) {
	p, err := source.complete(p)
	if err != nil {
		return nil, err
	}
	source.earlier = cmp.Or(source.earlier, p.InitModel)
	l, spec := &loaded{params: p}, source.spec(p)
	l.train, err = source.readTable(ctx, source.Data, spec, p.Schema, p.Label)
	if err != nil {
		return nil, err
	}
	l.data, err = boost.NewData(l.train.Frame, p)
	if err != nil || source.Valid == "" {
		return l, err
	}
	spec.Columns, spec.Others = map[string]datafile.Kind{}, datafile.Skip
	for _, c := range l.train.Columns {
		spec.Columns[c.Name] = c.Kind
	}
	spec.Columns[l.train.Column(p.Label).Name] = source.labelKind(p)
	l.valid, err = source.readTable(ctx, source.Valid, spec, p.Schema, p.Label)
	if err != nil {
		return nil, err
	}
	return l, l.data.SetValid(l.valid.Frame, p)
}

// spec says which columns of the training file to read, and as what.
func (s Source) spec(p params.Params) datafile.Spec {
	spec := datafile.Spec{Columns: map[string]datafile.Kind{}, Ignore: s.Ignore, Keep: s.keep}
	for _, name := range p.NonFeatures() {
		spec.Columns[name] = frame.Number
	}
	spec.Columns[p.Label] = s.labelKind(p)
	for _, name := range p.Categorical {
		spec.Columns[name] = frame.Text
	}
	named := slices.Concat(p.Categorical, s.Ignore, p.NonFeatures())
	if p.Schema == nil && s.earlier != nil {
		// Its features are read even where they would now be skipped, as a data frame's index is.
		for _, f := range s.earlier.Features {
			if !f.Categorical && frame.Find(named, f.Name) < 0 {
				spec.Columns[f.Name] = frame.Number
			}
		}
	}
	if p.Schema == nil {
		return spec
	}
	spec.Others = datafile.Skip
	for _, c := range p.Schema.Columns {
		switch {
		case frame.Find(named, c.Name) >= 0:
		case c.Categories != nil:
			spec.Columns[c.Name] = frame.Text
		default:
			spec.Columns[c.Name] = frame.Number
		}
	}
	return spec
}

// labelKind says how to read the label column.
func (s Source) labelKind(p params.Params) datafile.Kind {
	switch {
	case p.Objective.Quantity():
		return frame.Number
	case p.Schema != nil && p.Schema.Classes != nil:
		return frame.Text
	case s.earlier != nil:
		return labelKindOf(s.earlier)
	}
	return datafile.NumberOrText
}

// labelKindOf reads labels as a model's were read. A class such as 5% is a word there.
func labelKindOf(m *model.Model) datafile.Kind {
	isWord := func(class string) bool {
		_, err := strconv.ParseFloat(class, 64)
		return err != nil
	}
	switch {
	case m.Objective.Quantity():
		return frame.Number
	case slices.ContainsFunc(m.Classes, isWord):
		return frame.Text
	}
	return datafile.NumberOrText
}
