package private

import (
	"context"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A Description is one party's rows to describe, after every check that they can fail.
type Description struct {
	params  params.Params
	frame   *frame.Frame
	columns []model.Feature
	by      *model.Feature // may be nil
}

// A Table is the same at every party, and has nothing of this party's own.
type Table struct {
	*cohort.Table
	Privacy Guarantee `json:"privacy"`
}

// NewDescription checks a party's rows without the others. They must not hear its errors: see [CannotStart].
// by names a column of text to group by, or is "". The schema's classes are its values, unless it has categories.
func NewDescription(f *frame.Frame, by string, p params.Params) (*Description, error) {
	if err := p.ValidatePrivacy(); err != nil {
		return nil, err
	}
	declared := p
	declared.Schema = withGroups(p.Schema, by)
	columns, err := agree.DeclaredFeatures(f.Columns, declared)
	if err != nil {
		return nil, err
	}
	d := &Description{params: p, frame: f}
	for _, c := range columns {
		if frame.Key(c.Name) == frame.Key(by) {
			d.by = &c
		} else {
			d.columns = append(d.columns, c)
		}
	}
	if by != "" && (d.by == nil || !d.by.Categorical || len(d.by.Categories) > cohort.MaxGroups) {
		return nil, p.Errorf("{by} needs a column with 1 to %d categories in {schema}, and %q is not one; choose another", cohort.MaxGroups, by)
	}
	return d, declared.Schema.Apply(f, "")
}

func withGroups(s *study.Schema, by string) *study.Schema {
	if s == nil || by == "" {
		return s
	}
	s = &study.Schema{Classes: s.Classes, Columns: slices.Clone(s.Columns)}
	if s.Column(by) == nil {
		s.Columns = append(s.Columns, study.Column{Name: frame.Key(by)})
	}
	if c := s.Column(by); c.Categories == nil {
		c.Categories = s.Classes
	}
	return s
}

// Run describes all parties' rows.
func (d *Description) Run(ctx context.Context, agg *aggregate.Aggregator, o Options) (*Table, error) {
	task := agree.Task{Command: "describe", Flags: map[string]string{"by": ""}}
	if d.by != nil {
		task.Flags["by"] = frame.Key(d.by.Name)
	}
	m, err := start(ctx, agg, d.params, task, d.columns, o)
	if err != nil {
		agg.GiveUp(ctx, err)
		return nil, err
	}
	return d.run(ctx, m, o)
}

// A survey is one run of a [Description]. Each row is in one group, so all groups share each release at no further cost.
type survey struct {
	counter
	groups
	rows    []float64 // by group
	columns []*surveyed
	// The deviation of the noise in one group's figures.
	rowNoise, categoryNoise, cellNoise, momentNoise float64
}

// surveyed is what was released of one column.
type surveyed struct {
	*column
	counts []float64 // by group and cell
	// moments has three sums for each group. With u for a value that is held between least and most and scaled
	// to ±1, they are that of u, that of 2u²−1 for the values between the two, and the count of the others.
	moments     []float64
	least, most float64
}

const rowParts = wholeBudget / 20

func (d *Description) run(ctx context.Context, m *mechanism, o Options) (*Table, error) {
	s := &survey{counter: counter{m, d.frame, max(o.Threads, 1)}, groups: ungrouped, rowNoise: m.deviation(countsQuery(1, rowParts))}
	if d.by != nil {
		by := newColumn(*d.by, d.params.Schema)
		s.groups = groups{by.size(), by.cells(d.frame)}
	}
	var categorical, numbers []*surveyed
	for _, f := range d.columns {
		c := &surveyed{column: newColumn(f, d.params.Schema)}
		s.columns = append(s.columns, c)
		if f.Categorical {
			categorical = append(categorical, c)
		} else {
			numbers = append(numbers, c)
		}
	}
	var err error
	s.rows, err = s.countRows(ctx, s.groups, rowParts)
	if err != nil {
		return nil, err
	}
	// A column of numbers needs seven shares, and one of categories gets two.
	const rest = wholeBudget - rowParts
	share := min(max(rest*len(numbers)/max(7*len(numbers)+2*len(categorical), 1), min(len(numbers), 1)), (rest-1)/7)
	s.categoryNoise, err = s.count(ctx, categorical, rest-7*share)
	if err != nil {
		return nil, err
	}
	if err := s.measure(ctx, numbers, share); err != nil {
		return nil, err
	}
	return &Table{s.table(d.by), m.Guarantee}, nil
}

func columnsOf(all []*surveyed) (columns []*column) {
	for _, c := range all {
		columns = append(columns, c.column)
	}
	return columns
}

// count releases the rows by column, group and cell, and returns the deviation of the noise.
func (s *survey) count(ctx context.Context, columns []*surveyed, parts int) (float64, error) {
	if columns == nil {
		return 0, nil
	}
	released, err := s.countCells(ctx, columnsOf(columns), s.groups, parts)
	for i, counts := range released {
		columns[i].counts = counts
	}
	return s.deviation(countsQuery(len(columns), parts)), err
}

// measure releases histograms and moments of columns of numbers, for seven times that many parts.
func (s *survey) measure(ctx context.Context, columns []*surveyed, parts int) (err error) {
	if columns == nil {
		return nil
	}
	const leastCells = 6
	rows := min(max(total(s.rows), 1), frame.MaxRows)
	cells := max(cellsFor(rows, s.deviation(countsQuery(len(columns), parts))/4), leastCells)
	if err := s.findCells(ctx, columnsOf(columns), cells, rows, parts); err != nil {
		return err
	}
	s.cellNoise, err = s.count(ctx, columns, 2*parts)
	if err != nil {
		return err
	}
	width := 3 * s.n
	sums := make([]int64, len(columns)*width)
	parallel.For(s.threads, len(columns), func(_, i int) {
		c := columns[i]
		c.least, c.most = c.totalling(pooled(c.counts, s.n), rows).limits(times(s.cellNoise, math.Sqrt(float64(s.n))))
		s.addMoments(sums[i*width:], c)
	})
	q := query{what: aggregate.Description, sensitivity: 2 * float64(len(columns)), parts: 2 * parts}
	released, err := s.release(ctx, q, sums)
	if err != nil {
		return err
	}
	for i, c := range columns {
		c.moments = released[i*width:][:width]
	}
	s.momentNoise = s.deviation(q)
	return nil
}

func (s *survey) addMoments(sums []int64, c *surveyed) {
	source, whole := s.frame.Column(c.Name), make([]int32, 3)
	for row := range s.frame.Rows {
		u := 2*(float64(source.At(row))-c.least)/(c.most-c.least) - 1 // NaN adds nothing
		values := []float64{u, 2*u*u - 1, 0}
		if math.Abs(u) > 1 {
			values = []float64{math.Copysign(1, u), 0, 1}
		}
		quantise(whole, values, math.Sqrt2)
		for i, v := range whole {
			sums[3*s.at(row)+i] += int64(v)
		}
	}
}

// pooled adds up the values of that many groups, which follow each other.
func pooled(values []float64, groups int) []float64 {
	sums := make([]float64, len(values)/groups)
	for i, v := range values {
		sums[i%len(sums)] += v
	}
	return sums
}
