package cohort

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// MaxGroups is the most values that the column to group by may have.
const MaxGroups = 20

// ErrTooFewRows is returned at every party if there is nothing that a table could show.
var ErrTooFewRows = fmt.Errorf("it takes %d rows over all parties, in one group, to show any figure; add rows, or use larger groups", LeastRows)

// Rows are one party's, with columns on which all parties have agreed.
type Rows struct {
	Frame   *frame.Frame
	Columns []model.Feature
	By      *model.Feature // may be nil; its categories name the groups
	// Withheld are the columns of which no party may sum more than the missing values, if one party lists them.
	Withheld []string
	Threads  int
}

// countWidth holds any number of rows.
var countWidth = exactmath.BitsFor(frame.MaxRows)

// sum adds what walk visits over some set of parties.
type sum func(walk func(*aggregate.Packer)) error

// Describe gives every party the same table, apart from [Table.Own].
func Describe(ctx context.Context, agg *aggregate.Aggregator, rows Rows) (*Table, error) {
	const bytesPerCell = 4
	if err := memory.Check(int64(rows.Frame.Rows) * int64(len(rows.Columns)) * bytesPerCell); err != nil {
		return nil, agg.Fail(fmt.Errorf("describing the rows %w; use a machine with more, or fewer columns", err))
	}
	pooled := func(walk func(*aggregate.Packer)) error { return agg.Sum(ctx, aggregate.Description, walk) }
	groups, err := groupRows(rows, pooled)
	if err != nil {
		return nil, err
	}
	columns := collect(rows, groups)
	ownColumns := make([]*column, len(columns))
	for i, c := range columns {
		ownColumns[i] = c.ungrouped()
	}
	if err := complete(columns, pooled); err != nil {
		return nil, err
	}
	table := &Table{Notes: groups.notes()}
	summaries := summarise(columns, groups.rows)
	table.Summary = summaries[len(summaries)-1]
	if rows.By != nil {
		table.By = rows.By.Name
		for i, name := range groups.names {
			table.Groups = append(table.Groups, Group{name, summaries[i]})
		}
	}
	if agg.Parties() == 1 || small(*table.Rows-groups.ownRows) {
		return table, nil
	}
	for i, c := range ownColumns {
		cells := columns[i].cells()
		c.withheld, c.pooled = columns[i].withheld, cells[len(cells)-1]
	}
	alone := func(func(*aggregate.Packer)) error { return context.Cause(ctx) }
	err = complete(ownColumns, alone)
	table.Own = &summarise(ownColumns, []int64{groups.ownRows})[1]
	return table, err
}

// grouping puts each of this party's rows in a group.
type grouping struct {
	names   []string
	rows    []int64 // of all parties
	of      []int8  // by row, or -1 for one that is left out
	ownRows int64
	leftOut bool
}

// otherGroup takes the rows that have no value, or a rare one.
const otherGroup = "(other)"

func groupRows(rows Rows, pooled sum) (*grouping, error) {
	g := &grouping{names: []string{otherGroup}, of: make([]int8, rows.Frame.Rows)}
	if rows.By != nil {
		g.names = append(slices.Clone(rows.By.Categories), otherGroup)
		c := rows.Frame.Column(rows.By.Name)
		levels := newLevels(c, rows.By.Categories)
		for row := range g.of {
			g.of[row] = int8(levels.of(c.At(row)))
		}
	}
	counts := make([]int64, len(g.names))
	for _, group := range g.of {
		counts[group]++
	}
	if err := pooled(func(p *aggregate.Packer) { p.Counts(counts, countWidth) }); err != nil {
		return nil, err
	}
	g.keepLarge(counts)
	if g.rows == nil {
		return nil, ErrTooFewRows
	}
	return g, nil
}

// keepLarge leaves small groups out of the totals too, from which their figures would follow.
func (g *grouping) keepLarge(counts []int64) {
	var names []string
	places := make([]int8, len(counts))
	for i, n := range counts {
		places[i] = -1
		if n >= LeastRows {
			places[i] = int8(len(names))
			names = append(names, g.names[i])
			g.rows = append(g.rows, n)
		} else if n > 0 {
			g.leftOut = true
		}
	}
	g.names = names
	for row, group := range g.of {
		g.of[row] = places[group]
		g.ownRows += int64(exactmath.Bit(g.of[row] >= 0))
	}
}

func (g *grouping) notes() []string {
	if !g.leftOut {
		return nil
	}
	return []string{fmt.Sprintf("Rows in a group of under %d are left out of the whole table.", LeastRows)}
}
