package policy

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/datafile"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// countedValues is where counting a column's different values stops.
const countedValues = 4096

// Profile is what the rules need to know of a data set's files. It stays at the site.
type Profile struct {
	Rows, ValidRows int
	Columns         []Column // that are offered
	Withheld        []string // the other columns, but for those that the policy ignores
	Schema          *study.Schema
}

// Column describes one column's values.
type Column struct {
	Name       string
	Text       bool
	Values     int  // how many different ones, up to countedValues
	Rarest     int  // the rows of the rarest
	Identifier bool // most rows have a word or a whole number of their own
	Codes      bool // all are whole numbers from -1 to 255, which training counts without naming them
	Positive   bool // all are above 0
}

func (p *Profile) column(name string) *Column {
	key := frame.Key(name)
	i := slices.IndexFunc(p.Columns, func(c Column) bool { return frame.Key(c.Name) == key })
	if i < 0 {
		return nil
	}
	return &p.Columns[i]
}

func (p *Profile) names() (names []string) {
	for _, c := range p.Columns {
		names = append(names, c.Name)
	}
	return names
}

// Offer is what submitters are told of a data set. Under a privacy budget, none of it depends on the rows.
func (d Dataset) Offer(p *Profile) invite.Dataset {
	return invite.Dataset{
		Columns: p.names(), Group: d.Group, Schema: p.Schema, Exact: d.AllowExactSums,
		Rows:       !d.AllowExactSums || p.Rows >= invite.EnoughRows,
		Validation: d.AllowExactSums && p.ValidRows >= invite.EnoughRows,
	}
}

// Files lists the files that a data set's profile depends on.
func (p *Policy) Files(dataset string) (paths []string) {
	d := p.Datasets[dataset]
	for _, path := range []string{d.Path, d.Valid, d.Schema} {
		if path != "" {
			paths = append(paths, p.Path(path))
		}
	}
	return paths
}

// Read makes a data set's profile. Its paths start from dir.
func (d Dataset) Read(ctx context.Context, dir string) (_ *Profile, err error) {
	p, full := new(Profile), (&Policy{Dir: dir}).Path
	if d.Schema != "" {
		p.Schema, err = training.LoadSchema(full(d.Schema))
		if err != nil {
			return nil, err
		}
	}
	spec := d.spec(p.Schema)
	table, err := datafile.Read(ctx, full(d.Path), spec)
	if err != nil {
		return nil, err
	}
	p.Rows = table.Rows
	if err := d.addColumns(p, table, len(spec.Columns) > 0); err != nil {
		return nil, err
	}
	if d.EpsilonBudget > 0 {
		if err := d.tryPrivately(ctx, spec, full); err != nil {
			return nil, err
		}
	}
	if d.Valid == "" {
		return p, nil
	}
	spec.Columns, spec.Others = map[string]datafile.Kind{}, datafile.Skip
	for _, c := range p.Columns {
		spec.Columns[c.Name] = datafile.NumberOrText
	}
	table, err = datafile.Read(ctx, full(d.Valid), spec)
	if err != nil {
		return nil, err
	}
	p.ValidRows = table.Rows
	return p, nil
}

// tryPrivately finds the cells that a private run would refuse. Otherwise a submitter could
// learn which column has one, from the runs that start once it ignores that column.
func (d Dataset) tryPrivately(ctx context.Context, spec datafile.Spec, full func(string) string) error {
	source := training.Source{Data: full(d.Path), SchemaFile: full(d.Schema), Ignore: d.unread()}
	source.Reading = training.Reading{Decimal: spec.Decimal, Sheet: d.Sheet, Encoding: d.Encoding, Rename: d.Rename, Threads: 1}
	if d.Valid != "" {
		source.Valid = full(d.Valid)
	}
	return source.TryPrivately(ctx)
}

// spec demands every column that the policy names: a misspelt name under ignore would leave the real column on offer.
func (d Dataset) spec(schema *study.Schema) datafile.Spec {
	spec := datafile.Spec{
		Columns: map[string]datafile.Kind{}, Others: datafile.NumberOrText, Missing: map[string][]string{},
		Rename: d.Rename, Sheet: d.Sheet, Encoding: d.Encoding, Threads: 1, Memory: memory.Free() / 3 * 2,
		Decimal: map[string]datafile.Decimal{"point": datafile.DecimalPoint, "comma": datafile.DecimalComma}[d.Decimal],
	}
	for _, name := range slices.Concat(d.Labels, d.Weights) {
		spec.Columns[frame.Key(name)] = datafile.NumberOrText
	}
	if schema != nil {
		for _, c := range schema.Columns {
			spec.Columns[frame.Key(c.Name)], spec.Missing[c.Name] = datafile.NumberOrText, c.Missing
		}
	}
	for _, name := range d.unread() {
		spec.Columns[frame.Key(name)] = datafile.Skip
	}
	return spec
}

// unread lists the columns that the policy keeps from being features.
func (d Dataset) unread() []string {
	if d.Group == "" {
		return d.Ignore
	}
	return append(slices.Clone(d.Ignore), d.Group)
}

// addColumns decides which columns are offered. The header is certain if the policy has named a part of it.
func (d Dataset) addColumns(p *Profile, table *datafile.Table, certain bool) error {
	outside := func(c *frame.Column) bool { return p.Schema != nil && p.Schema.Column(c.Name) == nil }
	unlisted := 0
	for _, c := range table.Columns {
		if outside(c) && frame.Find(d.Weights, c.Name) < 0 {
			unlisted++
		}
	}
	for _, c := range table.Columns {
		if _, err := strconv.ParseFloat(c.Name, 64); err == nil && !certain {
			return fmt.Errorf("%s has a number among its columns' names, so it may lack a header; add one, or name a column under labels", d.Path)
		}
		column := describe(c)
		named := frame.Find(slices.Concat(d.Labels, d.Weights), c.Name) >= 0
		// A schema need not list the label, so a single column beside it is taken for that.
		beside := outside(c) && (unlisted > 1 || d.Labels != nil)
		identifier := p.Schema == nil && column.Text && column.Identifier
		if !named && (beside || identifier) {
			p.Withheld = append(p.Withheld, c.Name)
		} else {
			p.Columns = append(p.Columns, column)
		}
	}
	return nil
}

func describe(c *frame.Column) Column {
	text := c.Kind == frame.Text
	column := Column{Name: c.Heading, Text: text, Codes: !text, Positive: !text}
	if column.Name == "" {
		column.Name = c.Name
	}
	counts, counted, whole := map[float32]int{}, 0, true
	for _, chunk := range c.Chunks {
		for _, v := range chunk {
			if v != v {
				continue
			}
			whole = whole && float64(v) == math.Floor(float64(v))
			column.Codes = column.Codes && whole && v >= -1 && v <= 255
			column.Positive = column.Positive && v > 0
			if len(counts) < countedValues {
				counts[v]++
				counted++
			}
		}
	}
	if counted == 0 {
		return column
	}
	column.Values, column.Rarest = len(counts), slices.Min(slices.Collect(maps.Values(counts)))
	const leastEvidence = 10
	if text {
		column.Identifier = column.Values > model.MaxNames || column.Values >= leastEvidence && 2*column.Values > counted
	} else {
		column.Identifier = whole && column.Values >= 2*leastEvidence && 20*column.Values > 19*counted
	}
	return column
}
