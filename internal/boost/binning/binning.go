// Package binning finds each feature's bins from counts that are summed over all
// parties, so that no value of a row is ever sent. All three trainers use it.
package binning

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// Bins is how one feature's values map to bins. The last bin is for missing values.
type Bins struct {
	Edges []float32 // each bin's lowest value; nil for a categorical feature, whose bins are its categories
	Rows  []int64   // in each bin, over all parties
}

// Missing is the bin of a missing value.
func (b *Bins) Missing() int { return len(b.Rows) - 1 }

// gridBatch is how many features' grids are held, and summed, at a time.
const gridBatch = 256

// A Binner puts one party's rows in bins that come from all parties' training rows.
type Binner struct {
	Aggregator       *aggregate.Aggregator
	Features         []model.Feature
	Train, Valid     *block.Set
	MaxBins, Threads int
	Consume          bool // free each column's values once it has bins

	bins []Bins
}

// Run fills in the blocks' bins, and returns each feature's.
func (b *Binner) Run(ctx context.Context) ([]Bins, error) {
	for _, each := range slices.Concat(b.Train.Blocks, b.Valid.Blocks) {
		each.ByColumn = make([]uint8, each.Rows*len(b.Features))
	}
	b.bins = make([]Bins, len(b.Features))
	var numeric []int
	for f, feature := range b.Features {
		if feature.Categorical {
			b.binCategories(f)
		} else {
			numeric = append(numeric, f)
		}
	}
	if len(numeric) < len(b.Features) {
		err := b.Aggregator.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) {
			for _, bins := range b.bins {
				p.Counts(bins.Rows, exactmath.BitsFor(b.Train.Total))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	for batch := range slices.Chunk(numeric, gridBatch) {
		if err := b.binNumbers(ctx, batch); err != nil {
			return nil, err
		}
	}
	parallel.For(b.Threads, len(b.Train.Blocks), func(_, i int) { transpose(b.Train.Blocks[i], len(b.Features)) })
	return b.bins, nil
}

// transpose fills in ByRow, a chunk at a time so that it stays in the cache.
func transpose(b *block.Block, features int) {
	byRow := make([]uint8, len(b.ByColumn))
	for start := 0; start < b.Rows; start += frame.ChunkRows {
		for f := range features {
			for row, bin := range b.Column(f)[start:min(start+frame.ChunkRows, b.Rows)] {
				byRow[(start+row)*features+f] = bin
			}
		}
	}
	b.ByRow = byRow
}

func (b *Binner) binCategories(f int) {
	missing := len(b.Features[f].Categories)
	b.assign(f, func(bins []uint8, values []float32) {
		for row, v := range values {
			bins[row] = uint8(missing)
			if v == v {
				bins[row] = uint8(v)
			}
		}
	})
	rows := make([]int64, missing+1)
	for _, each := range b.Train.Blocks {
		for _, bin := range each.Column(f) {
			rows[bin]++
		}
	}
	b.bins[f].Rows = rows
}

func (b *Binner) binNumbers(ctx context.Context, batch []int) error {
	bins := min(b.MaxBins, params.MaxBins-1) // one value of a byte is for missing
	columns := make([][][]float32, len(batch))
	for i, f := range batch {
		columns[i] = b.Train.Frame.Column(b.Features[f].Name).Chunks
	}
	finder := newFinder(b.Aggregator, len(batch), b.Train.Total, bins, b.Threads)
	if err := finder.complete(ctx, columns); err != nil {
		return err
	}
	parallel.For(b.Threads, len(batch), func(_, i int) {
		edges, rows := finder.grids[i].cut(bins)
		missing := b.Train.Total
		for _, n := range rows {
			missing -= n
		}
		b.bins[batch[i]] = Bins{Edges: edges, Rows: append(rows, missing)}
		b.assign(batch[i], finder.grids[i].assign)
	})
	return nil
}

// assign fills in one feature's bins.
func (b *Binner) assign(f int, assign func(bins []uint8, values []float32)) {
	feature := b.Features[f]
	for _, set := range []*block.Set{b.Train, b.Valid} {
		set.EachChunk(feature, func(each *block.Block, start int, values []float32) { assign(each.Column(f)[start:], values) })
		if b.Consume && set.Frame != nil {
			set.Frame.Column(feature.Name).Chunks = nil
		}
	}
}
