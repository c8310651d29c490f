package boost

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// A binning is how one feature's values map to bins. The last bin is for missing values.
type binning struct {
	edges   []float32 // each bin's lowest value; nil for a categorical feature, whose bins are its categories
	rows    []int64   // in each bin, over all parties
	rowBits []uint8   // the widths of those counts
}

func (b *binning) missing() int { return len(b.rows) - 1 }

// gridBatch is how many features' grids are held, and summed, at a time.
const gridBatch = 256

// binFeatures agrees on the bins, and replaces the tables' values by them.
func (j *job) binFeatures(ctx context.Context) error {
	features := j.model.Features
	for _, b := range slices.Concat(j.train.blocks, j.valid.blocks) {
		b.byColumn = make([]uint8, b.rows*len(features))
	}
	j.bins = make([]binning, len(features))
	var numeric []int
	for f, feature := range features {
		if feature.Categorical {
			j.binCategories(f)
		} else {
			numeric = append(numeric, f)
		}
	}
	if len(numeric) < len(features) {
		err := j.sum(ctx, &j.traffic.Counts, func(p *packer) {
			for _, b := range j.bins {
				p.counts(b.rows, bitsFor(j.train.total))
			}
		})
		if err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(numeric, gridBatch) {
		if err := j.binNumbers(ctx, batch); err != nil {
			return err
		}
	}
	parallel(j.Threads, len(j.train.blocks), func(_, i int) {
		b := j.train.blocks[i]
		b.byRow = make([]uint8, len(b.byColumn))
		for start := 0; start < b.rows; start += chunkRows {
			for f := range features {
				for row, bin := range b.column(f)[start:min(start+chunkRows, b.rows)] {
					b.byRow[(start+row)*len(features)+f] = bin
				}
			}
		}
	})
	return nil
}

func (j *job) binCategories(f int) {
	missing := len(j.model.Features[f].Categories)
	j.assignBins(f, func(bins []uint8, values []float32) {
		for row, v := range values {
			if bins[row] = uint8(missing); v == v {
				bins[row] = uint8(v)
			}
		}
	})
	j.bins[f].rows = make([]int64, missing+1)
	for _, b := range j.train.blocks {
		for _, bin := range b.column(f) {
			j.bins[f].rows[bin]++
		}
	}
}

// sumGrids returns a grid over all parties' rows for each column, which comes in chunks.
func (l *link) sumGrids(ctx context.Context, columns [][][]float32, rows int64, bins, threads int) ([]*grid, error) {
	c := newCensus(l, len(columns), rows, bins, threads)
	for {
		c.countChunks(columns)
		again, err := c.Sum(ctx)
		if err != nil {
			return nil, err
		}
		if !again {
			return c.grids, nil
		}
	}
}

func (j *job) binNumbers(ctx context.Context, batch []int) error {
	bins := min(j.MaxBins, maxBins-1) // one value of a byte is for missing
	columns := make([][][]float32, len(batch))
	for i, f := range batch {
		columns[i] = j.train.table.Column(j.model.Features[f].Name).Chunks
	}
	grids, err := j.sumGrids(ctx, columns, j.train.total, bins, j.Threads)
	if err != nil {
		return err
	}
	parallel(j.Threads, len(batch), func(_, i int) {
		edges, rows := grids[i].cut(bins)
		missing := j.train.total
		for _, n := range rows {
			missing -= n
		}
		j.bins[batch[i]] = binning{edges: edges, rows: append(rows, missing)}
		j.assignBins(batch[i], grids[i].assign)
	})
	return nil
}

// assignBins fills in one feature's bins and frees its values, which take four times the memory.
func (j *job) assignBins(f int, assign func(bins []uint8, values []float32)) {
	feature := j.model.Features[f]
	for _, d := range []*dataset{&j.train, &j.valid} {
		d.eachChunk(feature, func(b *block, start int, values []float32) { assign(b.column(f)[start:], values) })
		if d.table != nil {
			d.table.Column(feature.Name).Chunks = nil
		}
	}
}

// sides holds, for each bin of a split's feature, 0 if its rows go left and 1 if they go right.
type sides [maxBins]uint8

func (b *binning) sides(n *model.Node) (s sides) {
	for bin := range b.missing() {
		if b.edges == nil && n.Right.Has(uint8(bin)) || b.edges != nil && b.edges[bin] >= n.Threshold {
			s[bin] = 1
		}
	}
	if !n.MissingLeft {
		s[b.missing()] = 1
	}
	return s
}
