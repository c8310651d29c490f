package binning

import (
	"context"
	"math"
	"runtime"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A Finder finds some columns' bins from counts summed over all parties. Each pass
// calls Count on all of this party's rows, in any number of batches, and then Sum.
type Finder struct {
	agg           *aggregate.Aggregator
	grids         []*grid
	rows          int64
	bins, threads int
	passes        int
}

// NewFinder prepares at most that many bins for each column. Rows are those of all parties.
func NewFinder(comm *communicator.Comm, columns int, rows int64, bins int) *Finder {
	return newFinder(aggregate.New(comm), columns, rows, bins, runtime.GOMAXPROCS(0))
}

func newFinder(agg *aggregate.Aggregator, columns int, rows int64, bins, threads int) *Finder {
	f := &Finder{agg: agg, grids: make([]*grid, columns), rows: rows, bins: bins, threads: threads}
	for i := range f.grids {
		f.grids[i] = newGrid()
	}
	return f
}

// Count adds a batch of each column's values, which must hold no infinity.
func (f *Finder) Count(columns [][]float32) { f.countChunks(inChunks(columns)) }

func inChunks(columns [][]float32) [][][]float32 {
	chunks := make([][][]float32, len(columns))
	for i, column := range columns {
		chunks[i] = slices.Collect(slices.Chunk(column, frame.ChunkRows))
	}
	return chunks
}

func (f *Finder) countChunks(columns [][][]float32) {
	parallel.For(f.threads, len(f.grids), func(_, i int) { f.grids[i].count(columns[i]) })
}

// Sum ends a pass with one collective, and reports whether another pass is needed.
func (f *Finder) Sum(ctx context.Context) (again bool, err error) {
	err = f.agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
		for _, g := range f.grids {
			g.walk(p, f.rows)
		}
	})
	f.passes++
	if err != nil || f.passes == gridRounds {
		return false, err
	}
	divided := make([]bool, len(f.grids))
	parallel.For(f.threads, len(f.grids), func(_, i int) { divided[i] = f.grids[i].divide(f.bins) })
	return slices.Contains(divided, true), nil
}

// complete makes every pass over columns that are all at hand, in chunks.
func (f *Finder) complete(ctx context.Context, columns [][][]float32) error {
	for {
		f.countChunks(columns)
		again, err := f.Sum(ctx)
		if !again {
			return err
		}
	}
}

// Edges returns the lowest value of each of a column's bins, and then one that no party's
// value exceeds. All are bounds of grid cells. A column with no values has no edges.
func (f *Finder) Edges(column int) []float32 {
	g := f.grids[column]
	filled, _ := g.filled()
	if len(filled) == 0 {
		return nil
	}
	first, last := g.cells[filled[0]], g.cells[filled[len(filled)-1]]
	edges, _ := g.cut(f.bins)
	edges[0] = exactmath.FromKey(first.low)
	return append(edges, min(exactmath.FromKey(last.low+1<<last.free), math.MaxFloat32))
}
