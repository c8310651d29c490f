package boost

import (
	"fmt"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/tree"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// A Shape is what decides the memory that one party's training takes.
type Shape struct {
	Rows, ValidRows   int64
	Features, Outputs int64
	Bins              int64 // of all features together
	Threads           int
}

const (
	// bytesPerNode covers a node in memory, and the copies that encoding a model makes.
	bytesPerNode = 600
	// The collector lets the heap grow by this share before it runs.
	garbageShare = 4
)

// binning is for a byte for each cell, twice for training rows, and for a batch of grids.
func (s Shape) binning() int64 {
	const bytesPerGrid, grids = 512 << 10, 256
	return (2*s.Rows+s.ValidRows)*s.Features + min(s.Features, grids)*bytesPerGrid
}

// boosting is for margins, gradients and the order of rows, for the cells of AUC, and for histograms.
func (s Shape) boosting(p params.Params) int64 {
	const perRow, perValidRow, perAUC = 4 + 16 + 2, 4, 512 << 10
	copies := int64(1)
	if p.Pipeline {
		copies += int64(newSchedule(p).inFlight())
	}
	return s.Outputs*(s.Rows*perRow*copies+s.ValidRows*perValidRow+int64(s.Threads)*perAUC) + tree.Memory(p, s.Bins, s.Outputs, s.Threads)
}

// Memory estimates the most that training takes, with the columns, which it frees once they have bins.
func (s Shape) Memory(p params.Params) int64 {
	cells, rows := (s.Rows+s.ValidRows)*s.Features, s.Rows+s.ValidRows
	const perCell, perRow = 4, 24 // a float32; a label, a weight and a hash, as read and as copied
	nodes := int64(p.Rounds) * s.Outputs * min(2<<p.MaxDepth, 2*s.Rows/int64(p.MinLeafRows)+1)
	peak := rows*perRow + s.binning() + max(cells*perCell, s.boosting(p)+min(nodes, model.MaxNodes)*bytesPerNode)
	return peak + peak/garbageShare
}

func (r *Rows) shape() Shape {
	s := Shape{Rows: int64(r.Train.Frame.Rows), Features: int64(len(r.Model.Features)), Outputs: int64(r.Model.Outputs()), Threads: r.options.Threads}
	if r.Valid.Frame != nil {
		s.ValidRows = int64(r.Valid.Frame.Rows)
	}
	return s
}

func (d *Dataset) binnedShape() Shape {
	s := d.shape()
	for _, bins := range d.bins {
		s.Bins += int64(len(bins.Rows))
	}
	return s
}

// reserve ends the job for all if this party lacks the memory for a step.
func reserve(agg *aggregate.Aggregator, step string, bytes int64, remedy string) error {
	if err := memory.Check(bytes + bytes/garbageShare); err != nil {
		return agg.Fail(fmt.Errorf("%s %w; use a machine with more, or %s", step, err, remedy))
	}
	return nil
}

func (d *Dataset) reserveForBoosting(agg *aggregate.Aggregator, p params.Params) error {
	s := d.binnedShape()
	remedy := "fewer rows, columns or classes, or a lower {max-bins}"
	if p.Pipeline {
		remedy = "a lower {max-depth}, or leave out {pipeline}"
	}
	return reserve(agg, "training", s.boosting(p), p.Text(remedy))
}

// reserveForTrees stops a model before it is too large to be written.
func (b *Booster) reserveForTrees(trees []model.Tree) error {
	const step = 1 << 16 // nodes between checks
	before := b.nodes
	for _, t := range trees {
		b.nodes += int64(len(t))
	}
	if b.nodes > model.MaxNodes {
		return b.params.Errorf("after %d rounds the model would pass the limit of %d nodes; lower {rounds} or {max-depth}", b.rounds(), model.MaxNodes)
	}
	if b.nodes/step == before/step {
		return nil
	}
	return reserve(b.agg, fmt.Sprintf("writing the model of %d rounds", b.rounds()), b.nodes*bytesPerNode, b.params.Text("a lower {rounds} or {max-depth}"))
}
