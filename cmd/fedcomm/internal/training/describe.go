package training

import (
	"context"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Description is the task of fedcomm describe.
type Description struct{ By string }

// DescribeParameters are the training parameters that describe has too.
var DescribeParameters = []string{"categorical", "schema", "epsilon", "delta", "colluders"}

func (Description) command() string { return "describe" }

func (d Description) flags() map[string]string { return map[string]string{"by": d.By} }

func (d Description) load(ctx context.Context, t Training) (_ *loaded, err error) {
	files := &loaded{params: t.Params}
	if t.SchemaFile != "" {
		files.params.Schema, err = loadSchema(t.SchemaFile)
		if err != nil {
			return nil, err
		}
	}
	spec := d.spec(t, files)
	read := func() (*datafile.Table, error) { return t.readTable(ctx, t.Data, spec, files.params.Schema, "") }
	files.train, err = read()
	if err != nil {
		return nil, err
	}
	// Among numbers a word is a slip, or a mark for a missing value. Reading as train does tells which.
	asked := len(spec.Columns)
	for _, c := range files.train.Columns {
		if c.Mixed != nil && !listed(spec, c) {
			spec.Columns[c.Name] = frame.Number
		}
	}
	if len(spec.Columns) > asked {
		files.train, err = read()
		if err != nil {
			return nil, err
		}
	}
	for _, c := range files.train.Columns {
		if c.Kind == frame.Text && !listed(spec, c) {
			withhold(c)
			files.withheld = append(files.withheld, c.Name)
		}
	}
	return files, nil
}

func (d Description) spec(t Training, files *loaded) datafile.Spec {
	spec := datafile.Spec{Columns: map[string]datafile.Kind{}, Ignore: t.Ignore, Others: datafile.NumberOrText}
	words := slices.DeleteFunc(append(slices.Clone(t.Categorical), d.By), func(name string) bool { return name == "" })
	for _, name := range words {
		spec.Columns[name] = frame.Text
	}
	if files.params.Schema == nil {
		return spec
	}
	spec.Others = datafile.Skip
	for _, c := range files.params.Schema.Columns {
		switch {
		case frame.Find(slices.Concat(words, t.Ignore), c.Name) >= 0:
		case c.Categories != nil:
			spec.Columns[c.Name] = frame.Text
		default:
			spec.Columns[c.Name] = frame.Number
		}
	}
	return spec
}

func listed(spec datafile.Spec, c *frame.Column) bool {
	for name := range spec.Columns {
		if frame.Key(name) == frame.Key(c.Name) {
			return true
		}
	}
	return false
}

// withhold keeps of a column's words only which are missing. Nobody has asked for them to be shown.
func withhold(c *frame.Column) {
	c.Kind, c.Words = frame.Number, nil
	for _, chunk := range c.Chunks {
		for i, v := range chunk {
			if !math.IsNaN(float64(v)) {
				chunk[i] = 0
			}
		}
	}
}

func (d Description) run(ctx context.Context, _ Training, agg *aggregate.Aggregator, files *loaded, o job.Options) (*job.Result, error) {
	return job.Describe(ctx, agg, job.Cohort{Frame: files.train.Frame, By: d.By, Withheld: files.withheld}, files.params, o)
}

func (Description) summary(_ Training, r *job.Result) string { return report.Cohort(r.Cohort).String() }

func (Description) json(_ Training, r *job.Result) any { return r.Cohort }
