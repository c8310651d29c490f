package training

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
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
}

// Source says where one party's rows are. Parties may differ in all of it, but for the schema's content.
type Source struct {
	Data, Valid, SchemaFile string // the last two may be empty
	Ignore                  []string
	Reading
}

// Flag spells a parameter as the command does.
func Flag(name string) string { return "--" + name }

// readTable reads the columns that spec names, under a schema that may be nil.
func (r Reading) readTable(ctx context.Context, path string, spec datafile.Spec, schema *study.Schema, label string) (*datafile.Table, error) {
	spec.Decimal, spec.Rename = r.Decimal, r.Rename
	spec.Sheet, spec.Encoding = r.Sheet, r.Encoding
	spec.Threads, spec.Memory = r.Threads, memory.Free()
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
	return t, schema.Apply(t.Frame, label)
}

// loaded is one party's files.
type loaded struct {
	params       params.Params   // with the schema
	train, valid *datafile.Table // valid may be nil
	data         *boost.Data
}

func load(ctx context.Context, source Source, p params.Params) (_ *loaded, err error) {
	if source.SchemaFile != "" {
		p.Schema, err = loadSchema(source.SchemaFile)
		if err != nil {
			return nil, err
		}
		if err := p.Validate(); err != nil {
			return nil, err
		}
	}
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
	spec.Columns[l.train.Column(p.Label).Name] = labelKind(p.Objective, p.Schema)
	l.valid, err = source.readTable(ctx, source.Valid, spec, p.Schema, p.Label)
	if err != nil {
		return nil, err
	}
	return l, l.data.SetValid(l.valid.Frame, p)
}

// spec says which columns of the training file to read, and as what.
func (s Source) spec(p params.Params) datafile.Spec {
	spec := datafile.Spec{Columns: map[string]datafile.Kind{}, Ignore: s.Ignore}
	spec.Columns[p.Label] = labelKind(p.Objective, p.Schema)
	if p.Weight != "" {
		spec.Columns[p.Weight] = frame.Number
	}
	for _, name := range p.Categorical {
		spec.Columns[name] = frame.Text
	}
	if p.Schema == nil {
		return spec
	}
	spec.Others = datafile.Skip
	named := slices.Concat(p.Categorical, s.Ignore, []string{p.Label, p.Weight})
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
func labelKind(objective model.Objective, schema *study.Schema) datafile.Kind {
	switch {
	case objective == model.Regression:
		return frame.Number
	case schema != nil && schema.Classes != nil:
		return frame.Text
	}
	return datafile.NumberOrText
}
