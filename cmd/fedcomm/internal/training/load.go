package training

import (
	"context"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Source says where one party's rows are. Parties may differ in all of it.
type Source struct {
	Data, Valid string // Valid may be empty
	Ignore      []string
	Decimal     datafile.Decimal
}

// Flag spells a parameter as the command does.
func Flag(name string) string { return "--" + name }

// loaded is one party's files.
type loaded struct {
	train, valid *datafile.Table // valid may be nil
	data         *boost.Data
}

func load(ctx context.Context, source Source, p params.Params, threads int) (_ *loaded, err error) {
	spec := datafile.Spec{Columns: map[string]datafile.Kind{}, Ignore: source.Ignore, Decimal: source.Decimal, Threads: threads}
	spec.Columns[p.Label] = labelKind(p.Objective)
	if p.Weight != "" {
		spec.Columns[p.Weight] = frame.Number
	}
	for _, name := range p.Categorical {
		spec.Columns[name] = frame.Text
	}
	l := new(loaded)
	l.train, err = datafile.Read(ctx, source.Data, spec)
	if err != nil {
		return nil, err
	}
	l.data, err = boost.NewData(l.train.Frame, p)
	if err != nil || source.Valid == "" {
		return l, err
	}
	for _, c := range l.data.Features {
		spec.Columns[c.Name] = c.Kind
	}
	spec.Others = datafile.Skip
	l.valid, err = datafile.Read(ctx, source.Valid, spec)
	if err != nil {
		return nil, err
	}
	return l, l.data.SetValid(l.valid.Frame, p)
}

// labelKind says how to read the label column.
func labelKind(objective model.Objective) datafile.Kind {
	if objective == model.Regression {
		return frame.Number
	}
	return datafile.NumberOrText
}
