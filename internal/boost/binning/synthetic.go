package binning

import (
	"context"
	"math"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// Synthesise lets another trainer bin all parties' values while only sums of counts are sent. It
// fills each of synthetic, which is as long as all parties' columns together, with the middle of
// the grid cell that each value falls in. They come in order, with NaN last, and are the same at
// every party. The grid is fine enough for that many bins. Columns must hold no infinity.
func Synthesise(ctx context.Context, comm *communicator.Comm, columns, synthetic [][]float32, bins int) error {
	if bins < 1 {
		return communicator.Invalidf("the number of bins must be at least 1, not %d", bins)
	}
	if len(columns) == 0 {
		return nil
	}
	finder := NewFinder(comm, len(columns), int64(len(synthetic[0])), bins)
	if err := finder.complete(ctx, inChunks(columns)); err != nil {
		return err
	}
	for i, g := range finder.grids {
		rest := synthetic[i]
		fill := func(n int64, value float32) {
			part := rest[:min(max(n, 0), int64(len(rest)))]
			for row := range part {
				part[row] = value
			}
			rest = rest[len(part):]
		}
		cells, _ := g.filled()
		for _, c := range cells {
			fill(g.counts[c], exactmath.FromKey(g.cells[c].low+1<<g.cells[c].free/2))
		}
		fill(int64(len(rest)), float32(math.NaN()))
	}
	return nil
}
