// Package block lays a party's rows out for training, in blocks that are each the
// unit of work for a thread.
package block

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

const (
	chunks = 16
	// MaxRows is small enough that a row within a block is a uint16.
	MaxRows = chunks * frame.ChunkRows
)

// A Set is one party's training or validation rows. Once it is binned, nothing changes it.
type Set struct {
	Frame   *frame.Frame // nil if this party has none
	Blocks  []*Block
	Total   int64           // rows of all parties
	Weights exactmath.Scale // the zero scale leaves a weight of 1 as it is
	// AllWeightSizes counts all parties' weights. It is nil if the rows have none.
	AllWeightSizes *exactmath.Magnitudes
	// TimeRows is for Cox. It counts all parties' rows in each cell of the grid of times, the earliest first.
	TimeRows []int64
}

// A Block holds what every model knows of some rows.
type Block struct {
	Rows      int
	ByColumn  []uint8     // bins, for sending rows down a tree
	ByRow     []uint8     // the same, for histograms
	Labels    []float32   // for Cox, times
	Weights   []float32   // nil if all are 1
	Hashes    []uint64    // of each row's values; nil unless needed
	Exposures []float32   // nil if all are 1
	Events    []float32   // for Cox: 1 if the label is the time of an event, and 0 if the row is censored then
	TimeCells []uint8     // for Cox: each row's cell in the grid of times
	Initial   [][]float32 // by output, the margins of the model that training continues, if any
}

// State is one model's working memory for a block. Each field has a slice for each output.
type State struct {
	*Block
	Margins [][]float32
	// Only training rows have these.
	Gradients [][]exactmath.Pair
	Order     [][]uint16 // the sampled rows, grouped by their node in the growing tree
}

// Column returns one feature's bins.
func (b *Block) Column(feature int) []uint8 { return b.ByColumn[feature*b.Rows:][:b.Rows] }

// Weight returns a row's weight.
func (b *Block) Weight(row int) float64 {
	if b.Weights == nil {
		return 1
	}
	return float64(b.Weights[row])
}

// Exposure returns a row's exposure.
func (b *Block) Exposure(row int) float64 {
	if b.Exposures == nil {
		return 1
	}
	return float64(b.Exposures[row])
}

// Survival returns a row's time, and whether its event was seen then. It is for Cox.
func (b *Block) Survival(row int) (time float32, event bool) {
	return b.Labels[row], b.Events[row] == 1
}

// Load divides a frame's rows into blocks. Any of the columns may be nil.
func (s *Set) Load(f *frame.Frame, labels []float32, weight, exposure, event *frame.Column) {
	s.Frame = f
	for start := 0; start < f.Rows; start += MaxRows {
		b := &Block{Rows: min(MaxRows, f.Rows-start)}
		part := func(c *frame.Column) []float32 {
			if c == nil {
				return nil
			}
			first := start / frame.ChunkRows
			return slices.Concat(c.Chunks[first:min(first+chunks, len(c.Chunks))]...)
		}
		b.Labels = labels[start:][:b.Rows]
		b.Weights, b.Exposures, b.Events = part(weight), part(exposure), part(event)
		s.Blocks = append(s.Blocks, b)
	}
}

// Select copies some rows, with their margins but without bins or gradients. A row may be repeated.
func (s *State) Select(rows []int) *State {
	selected := &State{Block: &Block{
		Rows: len(rows), Labels: pick(s.Labels, rows), Weights: pick(s.Weights, rows), Hashes: pick(s.Hashes, rows),
		Exposures: pick(s.Exposures, rows), Events: pick(s.Events, rows), TimeCells: pick(s.TimeCells, rows),
	}}
	for _, margins := range s.Margins {
		selected.Margins = append(selected.Margins, pick(margins, rows))
	}
	return selected
}

func pick[T any](values []T, rows []int) []T {
	if values == nil {
		return nil
	}
	picked := make([]T, len(rows))
	for i, row := range rows {
		picked[i] = values[row]
	}
	return picked
}

// NewStates makes room for one model's margins and, for training, its gradients.
func (s *Set) NewStates(outputs int, training bool) []*State {
	states := make([]*State, len(s.Blocks))
	for i, b := range s.Blocks {
		states[i] = &State{Block: b, Margins: matrix[float32](outputs, b.Rows)}
		if training {
			states[i].Gradients = matrix[exactmath.Pair](outputs, b.Rows)
			states[i].Order = matrix[uint16](outputs, b.Rows)
		}
	}
	return states
}

func matrix[T any](rows, columns int) [][]T {
	m := make([][]T, rows)
	for i := range m {
		m[i] = make([]T, columns)
	}
	return m
}

// EachChunk visits one feature's values, with the block and the row within it at which they start.
func (s *Set) EachChunk(f model.Feature, visit func(b *Block, start int, values []float32)) {
	if s.Frame == nil {
		return
	}
	column := s.Frame.Column(f.Name)
	recode, buffer := column.Recode(f.Categories), make([]float32, frame.ChunkRows)
	for i, chunk := range column.Chunks {
		visit(s.Blocks[i/chunks], i%chunks*frame.ChunkRows, recode(buffer, chunk))
	}
}

// WeightSizes counts this party's weights by size.
func (s *Set) WeightSizes() *exactmath.Magnitudes {
	sizes := new(exactmath.Magnitudes)
	for _, b := range s.Blocks {
		for row := range b.Rows {
			sizes.Add(b.Weight(row))
		}
	}
	return sizes
}

// HashRows gives each row a hash of its values, by which it is sampled wherever it is held.
func (s *Set) HashRows(features []model.Feature) {
	for _, b := range s.Blocks {
		b.Hashes = make([]uint64, b.Rows)
		for row, y := range b.Labels {
			b.Hashes[row] = Mix(uint64(math.Float32bits(y))<<32 | uint64(math.Float32bits(float32(b.Weight(row)))))
		}
		for _, column := range [][]float32{b.Exposures, b.Events} {
			for row, v := range column {
				b.Hashes[row] = Mix(b.Hashes[row] ^ uint64(math.Float32bits(v)))
			}
		}
	}
	for _, f := range features {
		s.EachChunk(f, func(b *Block, start int, values []float32) {
			hashes := b.Hashes[start:][:len(values)]
			for i, v := range values {
				bits := math.Float32bits(v)
				if v != v {
					bits = math.MaxUint32
				}
				hashes[i] = Mix(hashes[i] ^ uint64(bits))
			}
		})
	}
}

// Digest changes with any hashed row, but not with their order. It can be summed over parties.
func (s *Set) Digest() (sum int64) {
	for _, b := range s.Blocks {
		for _, h := range b.Hashes {
			sum += int64(h >> 32)
		}
	}
	return sum
}

// Mix is one step of the SplitMix64 generator.
func Mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
