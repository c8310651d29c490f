// Package lightgbm makes the two calls of LightGBM's network interface on a Comm.
package lightgbm

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/bridge"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Network serves one training run, from one thread.
type Network struct {
	comm      *communicator.Comm
	plan      Plan
	summer    *bridge.Summer
	last      step // the call before this one
	growing   bool // the first tree has begun
	splitSize int  // of the records in the last reduce-scatter, or 0 if it was a sum
	leaves    []float64
	sums      map[reducerID]communicator.Type
	counts    []int
	scratch   []byte
}

// Blocks says where each rank's block lies in a buffer, in bytes.
type Blocks struct{ Starts, Lengths []int32 }

// New returns a Network that refuses any call that the plan does not account for.
func New(comm *communicator.Comm, plan Plan) *Network {
	return &Network{comm: comm, plan: plan, summer: bridge.NewSummer(comm), sums: map[reducerID]communicator.Type{}}
}

// SetLeaves gives the leaf values of the next tree, under a plan with Quantiles. None means zeros.
func (n *Network) SetLeaves(values []float64) {
	n.leaves = slices.Clone(values)
	n.last = unknown
}

// measure sets n.counts in elements of a size, and returns the bytes in all blocks.
func (n *Network) measure(b Blocks, size, room int) (total int, err error) {
	n.counts = n.counts[:0]
	for rank, length := range b.Lengths {
		if int(b.Starts[rank]) != total || length < 0 || int(length)%size != 0 || total+int(length) > room {
			return 0, n.unsupported("LightGBM's blocks are not whole elements laid end to end; use a release of LightGBM 4")
		}
		n.counts = append(n.counts, int(length)/size)
		total += int(length)
	}
	return total, nil
}

func (n *Network) unsupported(message string) error {
	return communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank, "%s", message)
}

func (n *Network) own(buf []byte, b Blocks) []byte {
	return buf[b.Starts[n.comm.Rank()]:][:b.Lengths[n.comm.Rank()]]
}

// ReduceScatter puts this rank's block of in, reduced over all ranks, at the start of out. The two may overlap.
func (n *Network) ReduceScatter(ctx context.Context, in, out []byte, b Blocks, r Reducer) error {
	t, known := n.sums[r.id()]
	if !known {
		t = r.sumType()
		n.sums[r.id()] = t
	}
	total, err := n.measure(b, max(t.Size(), 1), len(in))
	if err != nil {
		return err
	}
	n.last, n.growing, n.splitSize = scatter, true, 0
	if t != 0 {
		if n.plan.Empty {
			clear(in)
		}
		err = n.sumBlocks(ctx, t, in[:total])
	} else {
		err = n.reduceHere(ctx, in[:total], b, r)
	}
	n.scratch = append(n.scratch[:0], n.own(in, b)...)
	// LightGBM next writes its best splits into part of this buffer, and sends
	// all of it to everyone. The gaps would show this rank's own histogram.
	clear(in)
	copy(out, n.scratch)
	return err
}

// sumBlocks leaves at least this rank's block of the sum in place.
func (n *Network) sumBlocks(ctx context.Context, t communicator.Type, in []byte) error {
	if t == communicator.Float64 && n.comm.Info().MasksSums { // every rank gets all of a masked sum in any case
		histogram := reduce.Elements[float64](in)
		return n.summer.Sum(ctx, histogram, len(histogram))
	}
	return n.comm.Do(ctx, communicator.Call{Kind: communicator.KindReduceScatter, Type: t, Operator: communicator.Sum, Counts: n.counts}, in)
}

// reduceHere gathers the best splits, which come this way when their records are long. Only LightGBM can compare them.
func (n *Network) reduceHere(ctx context.Context, in []byte, b Blocks, r Reducer) error {
	if !n.plan.isSplit(r.TypeSize) {
		return n.unsupported("LightGBM asked for a reduction that is not a sum, and that fedcomm cannot account for; use a release of LightGBM 4")
	}
	n.splitSize = r.TypeSize
	all := make([]byte, len(in)*n.comm.Size())
	copy(all[len(in)*n.comm.Rank():], in)
	err := communicator.Allgather(ctx, n.comm, all)
	if err != nil {
		return err
	}
	result := n.own(in, b)
	copy(result, n.own(all, b))
	for rank := 1; rank < n.comm.Size() && len(result) > 0; rank++ {
		r.Fold(n.own(all[rank*len(in):], b), result)
	}
	return nil
}
