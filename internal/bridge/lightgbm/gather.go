package lightgbm

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
)

// A step is what one of LightGBM's calls is for. LightGBM makes each sum of under
// 4 KiB as a gather, and does not say so, but its size and the call before it tell.
type step int

const (
	unknown     step = iota
	scatter          // a reduce-scatter
	scattered        // each rank's block of its result
	bestSplits       // found in summed histograms
	visible          // this rank's own values, which the plan lets the others see
	labelCount       // an int32
	labelWeight      // a float64; also a starting score that came from sums
	startingScore
	rootTotals  // the rows, gradients and hessians of a tree
	leafValues  // this rank's own quantile in each leaf
	leafHolders // whether this rank has rows in each leaf
)

const (
	countSize = 4
	floatSize = 8
	rootSize  = 3 * floatSize // the count is padded
)

var native = binary.NativeEndian

// Allgather leaves in out what LightGBM needs of every rank's in. The two may overlap.
// For a sum, that is the total in the first block and zeros in the others.
func (n *Network) Allgather(ctx context.Context, in, out []byte, b Blocks) error {
	total, err := n.measure(b, 1, len(out))
	if err != nil {
		return err
	}
	out = out[:total]
	n.last = n.recognise(in, out)
	var answer []byte
	switch n.last {
	case scattered, bestSplits, visible:
		copy(n.own(out, b), in)
		if err := communicator.Allgatherv(ctx, n.comm, out, n.counts); err != nil {
			return err
		}
		switch {
		case n.last == bestSplits:
			return n.checkSplits(out, b, len(in)/2)
		case n.last == scattered && n.splitSize > 0:
			return n.checkSplits(out, b, n.splitSize)
		}
		return nil
	case labelCount:
		answer, err = n.sumCount(ctx, in)
	case labelWeight:
		answer, err = n.sumWeight(ctx, in)
	case rootTotals:
		n.summer.NextRound()
		answer, err = n.sumRoot(ctx, in)
	case startingScore:
		answer = n.startingScore()
	case leafValues:
		answer, err = n.leafValues(len(in) / floatSize)
	case leafHolders:
		for range len(in) / countSize {
			answer = native.AppendUint32(answer, 1)
		}
	default:
		return n.unsupported(fmt.Sprintf("LightGBM asked to show the other ranks %d bytes that fedcomm cannot account for; "+
			"use a release of LightGBM 4, and let no callback change its objective, tree_learner or max_cat_threshold", len(in)))
	}
	clear(out)
	copy(out, answer)
	return err
}

func (n *Network) recognise(in, out []byte) step {
	size, plan := len(in), &n.plan
	switch {
	case plan.OwnWay:
		return visible
	case n.last == scatter && unsafe.SliceData(in) == unsafe.SliceData(out):
		return scattered
	case len(out) != size*n.comm.Size():
		return unknown
	case n.last == scatter && size%2 == 0 && plan.isSplit(size/2):
		return bestSplits
	case n.last == bestSplits && plan.Quantiles && size > floatSize && size%floatSize == 0:
		return leafValues
	case n.last == leafValues:
		return leafHolders
	case size == countSize && !n.growing:
		return labelCount
	case size == floatSize && plan.Start != nil:
		return startingScore
	case plan.Quantized: // its maxima look like sums
		return visible
	case size == floatSize:
		return labelWeight
	case size == rootSize:
		return rootTotals
	case plan.Voting:
		return visible
	}
	return unknown
}

func (n *Network) sumCount(ctx context.Context, in []byte) ([]byte, error) {
	count := []int32{int32(native.Uint32(in))}
	if n.plan.Empty {
		clear(count)
	}
	err := communicator.Allreduce(ctx, n.comm, count, communicator.Sum)
	return native.AppendUint32(nil, uint32(count[0])), err
}

// sumWeight takes an empty rank's value too: its padding weighs nothing, and its starting score counts in a mean.
func (n *Network) sumWeight(ctx context.Context, in []byte) ([]byte, error) {
	weight := []float64{floatAt(in)}
	err := communicator.Allreduce(ctx, n.comm, weight, communicator.Sum)
	return appendFloat(nil, weight[0]), err
}

// sumRoot sums a C++ tuple of an int32 and two float64, in one call.
func (n *Network) sumRoot(ctx context.Context, in []byte) ([]byte, error) {
	countAt := 0
	if n.plan.ReversedTuples {
		countAt = 2
	}
	totals := make([]float64, rootSize/floatSize)
	for i := range totals {
		totals[i] = floatAt(in[i*floatSize:])
	}
	totals[countAt] = float64(native.Uint32(in[countAt*floatSize:]))
	if totals[countAt] > float64(n.plan.Rows) {
		return nil, n.unsupported("LightGBM's totals of a tree are not laid out as fedcomm expects; install LightGBM 4 from PyPI or conda-forge")
	}
	if n.plan.Empty {
		clear(totals)
	}
	err := communicator.Allreduce(ctx, n.comm, totals, communicator.Sum)
	var answer []byte
	for _, total := range totals {
		answer = appendFloat(answer, total)
	}
	clear(answer[countAt*floatSize:][:floatSize])
	native.PutUint32(answer[countAt*floatSize:], uint32(math.Round(totals[countAt])))
	return answer, err
}

// startingScore gives every rank's block the same score, since LightGBM takes their mean.
func (n *Network) startingScore() (answer []byte) {
	for range n.comm.Size() {
		answer = appendFloat(answer, *n.plan.Start)
	}
	if n.plan.Quantized {
		n.plan.Start = nil // from now on, gathers of this size are maxima
	}
	return answer
}

func (n *Network) leafValues(count int) (answer []byte, err error) {
	if len(n.leaves) != 0 && len(n.leaves) != count {
		return nil, n.unsupported("LightGBM grew two different trees from the same rows; set deterministic=True, and let no callback turn on sampling")
	}
	for _, value := range n.leaves {
		answer = appendFloat(answer, value)
	}
	return answer, nil
}

func floatAt(b []byte) float64 { return math.Float64frombits(native.Uint64(b)) }

func appendFloat(b []byte, v float64) []byte { return native.AppendUint64(b, math.Float64bits(v)) }
