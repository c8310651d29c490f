package binning

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// maxTimeCells is the size of a grid of times.
const maxTimeCells = 255

// Times gives each set a grid of its labels that all parties share, and puts the rows in its cells.
func Times(ctx context.Context, agg *aggregate.Aggregator, sets ...*block.Set) error {
	columns := make([][][]float32, len(sets))
	var most int64
	for i, set := range sets {
		most = max(most, set.Total)
		for _, b := range set.Blocks {
			columns[i] = slices.AppendSeq(columns[i], slices.Chunk(b.Labels, frame.ChunkRows))
		}
	}
	finder := newFinder(agg, len(sets), most, maxTimeCells, 1)
	if err := finder.complete(ctx, columns); err != nil {
		return err
	}
	for i, set := range sets {
		g := finder.grids[i]
		_, set.TimeRows = g.cut(maxTimeCells)
		for _, b := range set.Blocks {
			b.TimeCells = make([]uint8, b.Rows)
			for start := 0; start < b.Rows; start += frame.ChunkRows {
				g.assign(b.TimeCells[start:], b.Labels[start:min(start+frame.ChunkRows, b.Rows)])
			}
		}
	}
	return nil
}
