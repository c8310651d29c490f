package private

import (
	"context"
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A column is a feature or a label, with the cells in which its values are counted.
// Cell 0 is for missing values. The others are its categories, or the histogram's cells.
type column struct {
	model.Feature
	histogram
}

func newColumn(f model.Feature, schema *study.Schema) *column {
	var within *[2]float32
	if listed := schema.Column(f.Name); listed != nil {
		within = listed.Range
	}
	return &column{f, powersOfTwo(within)}
}

func numeric(columns []*column) (some []*column) {
	for _, c := range columns {
		if !c.Categorical {
			some = append(some, c)
		}
	}
	return some
}

func (c *column) size() int {
	if c.Categorical {
		return len(c.Categories) + 1
	}
	return c.histogram.size()
}

// cells returns each row's cell. Every value has exactly one, however strange it is.
func (c *column) cells(f *frame.Frame) []uint8 {
	source, cells := f.Column(c.Name), make([]uint8, 0, f.Rows)
	recode, buffer := source.Recode(c.Categories), make([]float32, frame.ChunkRows)
	for _, chunk := range source.Chunks {
		for _, v := range recode(buffer, chunk) {
			if c.Categorical && v == v {
				cells = append(cells, uint8(v)+1)
			} else {
				cells = append(cells, uint8(c.cell(v)))
			}
		}
	}
	return cells
}

// split cuts values into one part for each column, with width values for each of its cells.
func split[T any](values []T, columns []*column, width int) [][]T {
	parts := make([][]T, len(columns))
	for i, c := range columns {
		parts[i], values = values[:c.size()*width], values[c.size()*width:]
	}
	return parts
}

func cellsOf(columns []*column) (n int) {
	for _, c := range columns {
		n += c.size()
	}
	return n
}

// A counter releases counts of one party's rows.
type counter struct {
	*mechanism
	frame   *frame.Frame
	threads int
}

// groups puts each row in one of n groups. If of is nil, there is one.
type groups struct {
	n  int
	of []uint8
}

var ungrouped = groups{n: 1}

func (g groups) at(row int) int {
	if g.of == nil {
		return 0
	}
	return int(g.of[row])
}

func countsQuery(columns, parts int) query {
	return query{what: aggregate.Counts, sensitivity: float64(columns), parts: parts}
}

// countRows releases the rows of each group.
func (c counter) countRows(ctx context.Context, by groups, parts int) ([]float64, error) {
	counts := make([]int64, by.n)
	for row := range c.frame.Rows {
		counts[by.at(row)] += unit
	}
	return c.release(ctx, countsQuery(1, parts), counts)
}

// countCells releases the rows by column, then by group and cell.
func (c counter) countCells(ctx context.Context, columns []*column, by groups, parts int) ([][]float64, error) {
	all := make([]int64, cellsOf(columns)*by.n)
	counts := split(all, columns, by.n)
	parallel.For(c.threads, len(columns), func(_, i int) {
		size := columns[i].size()
		for row, cell := range columns[i].cells(c.frame) {
			counts[i][by.at(row)*size+int(cell)] += unit
		}
	})
	released, err := c.release(ctx, countsQuery(len(columns), parts), all)
	if err != nil {
		return nil, err
	}
	return split(released, columns, by.n), nil
}

const maxBins = 128

// cellsFor allows more cells the more rows there are for the noise.
func cellsFor(rows, deviation float64) int {
	return min(max(int(math.Sqrt(rows/deviation)), 2), maxBins)
}

// findCells gives numeric columns up to n cells of about equal counts, with no need of their ranges.
// One release finds the values' size, for twice that many parts, and one looks closer, for that many.
func (c counter) findCells(ctx context.Context, columns []*column, n int, rows float64, parts int) error {
	released, err := c.countCells(ctx, columns, ungrouped, 2*parts)
	if err != nil {
		return err
	}
	deviation := c.deviation(countsQuery(len(columns), 2*parts))
	for i, each := range columns {
		h := each.aboveNoise(released[i], deviation)
		// What lies beyond the cells that stood out gets a cell at either end.
		each.histogram = h.evenCells(n).withEdges(h.bounds[1], h.bounds[len(h.bounds)-2])
	}
	released, err = c.countCells(ctx, columns, ungrouped, parts)
	if err != nil {
		return err
	}
	deviation = c.deviation(countsQuery(len(columns), parts))
	for i, each := range columns {
		h := each.totalling(released[i], rows)
		// The cells at the ends may be far wider than the values' range, so the thin tails get cells of their own.
		least, most := h.trimmed(deviation).ends()
		beyond := times(most-least, 0.5)
		each.histogram = h.evenCells(n).withEdges(least-beyond, least, most, most+beyond)
	}
	return nil
}
