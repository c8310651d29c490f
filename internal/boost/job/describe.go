package job

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/sitecheck"
)

// Cohort is one party's rows to describe.
type Cohort struct {
	Frame *frame.Frame
	By    string // a column of text to group by, or ""
	// Withheld are columns of numbers that stand in for words which must not leave the party.
	Withheld []string
}

// Describe describes all parties' rows. Of the parameters it uses the schema and the fewest rows of a category. Its result is never nil.
func Describe(ctx context.Context, agg *aggregate.Aggregator, c Cohort, p params.Params, o Options) (r *Result, err error) {
	r = &Result{Params: p}
	r.Cohort, err = describe(ctx, agg, c, p, o.complete())
	if err != nil {
		agg.GiveUp(ctx, err)
	}
	return r, err
}

func describe(ctx context.Context, agg *aggregate.Aggregator, c Cohort, p params.Params, o Options) (*cohort.Table, error) {
	party := agree.Party{Aggregator: agg, Params: p, Train: c.Frame, Features: c.Frame.Columns, Note: o.Note, Warn: o.Warn,
		Task: agree.Task{Command: "describe", Flags: map[string]string{"by": frame.Key(c.By)}}}
	columns, err := party.AgreeColumns(ctx)
	if err != nil {
		return nil, err
	}
	rows := cohort.Rows{Frame: c.Frame, Threads: o.Threads, Withheld: slices.Concat(c.Withheld, identifiers(c.Frame))}
	for _, column := range columns {
		if frame.Key(column.Name) == frame.Key(c.By) {
			rows.By = &column
		} else {
			rows.Columns = append(rows.Columns, column)
		}
	}
	if rows.By != nil && (len(rows.By.Categories) == 0 || len(rows.By.Categories) > cohort.MaxGroups) {
		return nil, fmt.Errorf("%s needs a column with 1 to %d values that each have %d rows, and %q has %d; choose another",
			p.Name("by"), cohort.MaxGroups, cohort.LeastRows, rows.By.Name, len(rows.By.Categories))
	}
	return cohort.Describe(ctx, agg, rows)
}

// identifiers lists the columns whose quartiles would be patients' numbers.
func identifiers(f *frame.Frame) (names []string) {
	for _, c := range f.Columns {
		if c.Kind == frame.Number && sitecheck.NamedAsID(c.Name) || sitecheck.RowID(c, f.Rows) {
			names = append(names, c.Name)
		}
	}
	return names
}

// describeRows describes the training rows, by class if there are few. It returns nil if the rows are too few to show.
func describeRows(ctx context.Context, agg *aggregate.Aggregator, rows *boost.Rows, o Options) (*cohort.Table, error) {
	const mostGroups = 4 // that fit across a page
	if !o.Report {
		o.Note("another party writes a report, so this run also sums the cohort's figures and the scores by range; the run record lists them")
	}
	m, f := rows.Model, rows.Train.Frame
	described := cohort.Rows{Frame: f, Threads: o.Threads, Withheld: identifiers(f)}
	for _, name := range rows.Params.NonFeatures() {
		column := model.Feature{Name: frame.Key(name)}
		if name == rows.Params.Label && m.Classes != nil {
			column.Categorical, column.Categories = true, m.Classes
		}
		if column.Categorical && len(m.Classes) <= mostGroups {
			described.By = &column
		} else {
			described.Columns = append(described.Columns, column)
		}
	}
	described.Columns = append(described.Columns, m.Features...)
	table, err := cohort.Describe(ctx, agg, described)
	if errors.Is(err, cohort.ErrTooFewRows) {
		return nil, nil
	}
	return table, err
}
