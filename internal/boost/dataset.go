package boost

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

const (
	chunkRows   = datafile.ChunkRows
	blockChunks = 16
	blockRows   = blockChunks * chunkRows // a row within a block is a uint16
)

// A dataset is one party's training or validation rows.
type dataset struct {
	table   *datafile.Table // nil if this party has none
	blocks  []*block
	total   int64 // rows of all parties
	weights scale
}

// A block is the unit of work for a thread.
type block struct {
	rows     int
	byColumn []uint8 // bins, for sending rows down a tree
	byRow    []uint8 // the same, for histograms
	labels   []float32
	weights  []float32 // nil if all are 1
	hashes   []uint64  // of each row's values; nil unless needed

	// For each output:
	margins   [][]float32
	gradients [][]pair
	order     [][]uint16 // the sampled rows, grouped by their node in the growing tree
}

func (b *block) column(feature int) []uint8 { return b.byColumn[feature*b.rows:][:b.rows] }

func (b *block) weight(row int) float64 {
	if b.weights == nil {
		return 1
	}
	return float64(b.weights[row])
}

// load divides a table's labels and weights into blocks.
func (d *dataset) load(t *datafile.Table, p Params, m *model.Model) error {
	labels, err := targets(t, t.Column(p.Label), m)
	if err != nil {
		return err
	}
	var weights []float32
	if p.Weight != "" {
		weights = slices.Concat(t.Column(p.Weight).Chunks...)
	}
	d.table = t
	for start := 0; start < t.Rows; start += blockRows {
		b := &block{rows: min(blockRows, t.Rows-start)}
		if b.labels = labels[start:][:b.rows]; weights != nil {
			b.weights = weights[start:][:b.rows]
		}
		b.margins = matrix[float32](m.Outputs(), b.rows)
		d.blocks = append(d.blocks, b)
	}
	return nil
}

// eachChunk visits one feature's values, with the block and the row within it at which they start.
func (d *dataset) eachChunk(f model.Feature, visit func(b *block, start int, values []float32)) {
	if d.table == nil {
		return
	}
	column := d.table.Column(f.Name)
	recode, buffer := Recode(column, f), make([]float32, chunkRows)
	for i, chunk := range column.Chunks {
		visit(d.blocks[i/blockChunks], i%blockChunks*chunkRows, recode(buffer, chunk))
	}
}

// hashRows gives each row a hash of its values, by which it is sampled wherever it is held.
func (d *dataset) hashRows(features []model.Feature) {
	for _, b := range d.blocks {
		b.hashes = make([]uint64, b.rows)
		for row, y := range b.labels {
			b.hashes[row] = mix(uint64(math.Float32bits(y))<<32 | uint64(math.Float32bits(float32(b.weight(row)))))
		}
	}
	for _, f := range features {
		d.eachChunk(f, func(b *block, start int, values []float32) {
			hashes := b.hashes[start:][:len(values)]
			for i, v := range values {
				bits := math.Float32bits(v)
				if v != v {
					bits = math.MaxUint32
				}
				hashes[i] = mix(hashes[i] ^ uint64(bits))
			}
		})
	}
}

// mix is one step of the SplitMix64 generator.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// scaleWeights agrees on how weights become integers.
func (j *job) scaleWeights(ctx context.Context, d *dataset) error {
	if j.Weight == "" {
		return nil // the zero scale leaves 1 as it is
	}
	sizes := d.weightSizes()
	err := j.sum(ctx, &j.traffic.Counts, func(p *packer) { p.counts(sizes[:], bitsFor(d.total)) })
	d.weights = newScale(sizes.typical(), sizes.bound(), d.total)
	return err
}

func (d *dataset) weightSizes() *magnitudes {
	sizes := new(magnitudes)
	for _, b := range d.blocks {
		for row := range b.rows {
			sizes.add(b.weight(row))
		}
	}
	return sizes
}

func matrix[T any](rows, columns int) [][]T {
	m := make([][]T, rows)
	for i := range m {
		m[i] = make([]T, columns)
	}
	return m
}

// parallel runs task(worker, i) for each i below n, on workers numbered below threads.
func parallel(threads, n int, task func(worker, i int)) {
	var next atomic.Int64
	run := func(worker int) {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			task(worker, i)
		}
	}
	var others sync.WaitGroup
	for worker := 1; worker < min(threads, n); worker++ {
		others.Go(func() { run(worker) })
	}
	run(0)
	others.Wait()
}
