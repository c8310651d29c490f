package binning

import (
	"context"
	"math"
	"runtime"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A Census finds some columns' bins from counts summed over all parties. Each pass
// calls Count on all of this party's rows, in any number of batches, and then Sum.
type Census struct {
	agg           *aggregate.Aggregator
	grids         []*grid
	rows          int64
	bins, threads int
	passes        int
}

// NewCensus prepares at most that many bins for each column. Rows are those of all parties.
func NewCensus(comm *communicator.Comm, columns int, rows int64, bins int) *Census {
	return newCensus(aggregate.New(comm), columns, rows, bins, runtime.GOMAXPROCS(0))
}

func newCensus(agg *aggregate.Aggregator, columns int, rows int64, bins, threads int) *Census {
	c := &Census{agg: agg, grids: make([]*grid, columns), rows: rows, bins: bins, threads: threads}
	for i := range c.grids {
		c.grids[i] = newGrid()
	}
	return c
}

// Count adds a batch of each column's values, which must hold no infinity.
func (c *Census) Count(columns [][]float32) { c.countChunks(inChunks(columns)) }

func inChunks(columns [][]float32) [][][]float32 {
	chunks := make([][][]float32, len(columns))
	for i, column := range columns {
		chunks[i] = slices.Collect(slices.Chunk(column, frame.ChunkRows))
	}
	return chunks
}

func (c *Census) countChunks(columns [][][]float32) {
	parallel.For(c.threads, len(c.grids), func(_, i int) { c.grids[i].count(columns[i]) })
}

// Sum ends a pass with one collective, and reports whether another pass is needed.
func (c *Census) Sum(ctx context.Context) (again bool, err error) {
	err = c.agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		for _, g := range c.grids {
			g.walk(p, c.rows)
		}
	})
	c.passes++
	if err != nil || c.passes == gridRounds {
		return false, err
	}
	divided := make([]bool, len(c.grids))
	parallel.For(c.threads, len(c.grids), func(_, i int) { divided[i] = c.grids[i].divide(c.bins) })
	return slices.Contains(divided, true), nil
}

// complete makes every pass over columns that are all at hand, in chunks.
func (c *Census) complete(ctx context.Context, columns [][][]float32) error {
	for {
		c.countChunks(columns)
		again, err := c.Sum(ctx)
		if !again {
			return err
		}
	}
}

// Edges returns the lowest value of each of a column's bins, and then one that no party's
// value exceeds. All are bounds of grid cells. A column with no values has no edges.
func (c *Census) Edges(column int) []float32 {
	g := c.grids[column]
	filled, _ := g.filled()
	if len(filled) == 0 {
		return nil
	}
	first, last := g.cells[filled[0]], g.cells[filled[len(filled)-1]]
	edges, _ := g.cut(c.bins)
	edges[0] = valueOf(first.low)
	return append(edges, min(valueOf(last.low+1<<last.free), math.MaxFloat32))
}
