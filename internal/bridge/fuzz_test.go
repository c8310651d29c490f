package bridge_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/bridge/lightgbm"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/testkit/liars"
)

const fuzzRows, fuzzBins = 64, 8

func fuzzColumn() (values []float32) {
	for row := range fuzzRows {
		values = append(values, float32(row%5*(row%3)))
	}
	return values
}

func fuzzHistogram() (values []float64) {
	for _, v := range fuzzColumn() {
		values = append(values, float64(v)+1)
	}
	return values
}

// XGBoost and LightGBM take these values as they come.
func mustRise(values []float32) {
	infinite := func(v float32) bool { return math.IsInf(float64(v), 0) }
	if !slices.IsSorted(values) || slices.ContainsFunc(values, infinite) {
		panic("the values are infinite, or out of order")
	}
}

func xgboostBins(ctx context.Context, comm *communicator.Comm) (err error) {
	finder := binning.NewFinder(comm, 1, liars.Parties*fuzzRows, fuzzBins)
	for again := true; again; {
		finder.Count([][]float32{fuzzColumn()})
		again, err = finder.Sum(ctx)
	}
	if err == nil {
		mustRise(finder.Edges(0))
	}
	return err
}

func lightGBMBins(ctx context.Context, comm *communicator.Comm) error {
	standIns := make([]float32, liars.Parties*fuzzRows)
	err := binning.Synthesise(ctx, comm, [][]float32{fuzzColumn()}, [][]float32{standIns}, fuzzBins)
	mustRise(slices.DeleteFunc(standIns, func(v float32) bool { return v != v }))
	return err
}

func xgboostRounds(ctx context.Context, comm *communicator.Comm) error {
	rules := xgboost.NewRules(comm, "3.2.0")
	rules.Train(xgboost.Layout{Bins: fuzzRows / 2, FirstBins: 2})
	reduction := func(element communicator.Type, operator communicator.Operator, buf []byte) error {
		return rules.Answer(communicator.Call{Kind: communicator.KindAllreduce, Type: element, Operator: operator}, buf)
	}
	sum := func(values []float64) error {
		return reduction(communicator.Float64, communicator.Sum, reduce.Bytes(values))
	}
	var err error
	for range 2 {
		rules.Enter(ctx, xgboost.Training)
		err = errors.Join(err, rules.Answer(communicator.Call{Kind: communicator.KindBroadcast, Type: communicator.Uint8}, make([]byte, 4)),
			reduction(communicator.Uint64, communicator.Max, make([]byte, 8)),
			sum(fuzzHistogram()), sum([]float64{1, 2}), sum(slices.Repeat(fuzzHistogram(), 2)))
		rules.Enter(ctx, xgboost.Evaluating)
		err = errors.Join(err, reduction(communicator.Uint64, communicator.Max, reduce.Bytes([]uint64{4, 4, 1})), sum([]float64{1, 2}))
	}
	return cmp.Or(err, rules.Leave())
}

func lightGBMRounds(ctx context.Context, comm *communicator.Comm) error {
	n := lightgbm.New(comm, lightgbm.Plan{Rows: fuzzRows})
	blocks := func(size int32) lightgbm.Blocks {
		return lightgbm.Blocks{Starts: []int32{0, size, 2 * size}, Lengths: []int32{size, size, size}}
	}
	gather := func(size int32) error {
		return n.Allgather(ctx, make([]byte, size), make([]byte, liars.Parties*size), blocks(size))
	}
	sum := lightgbm.Reducer{TypeSize: 8, Fold: func(src, dst []byte) { communicator.Sum.Kernel(communicator.Float64)(dst, dst, src) }}
	const count, weight, totals, splits = 4, 8, 24, 2 * 94
	err := errors.Join(gather(count), gather(weight))
	for range 2 {
		histograms := reduce.Bytes(slices.Repeat(fuzzHistogram(), liars.Parties))
		err = errors.Join(err, gather(totals), n.ReduceScatter(ctx, histograms, histograms, blocks(8*fuzzRows), sum), gather(splits))
	}
	return err
}

// Whatever the other parties' sums are, the shared bins and the answers to XGBoost's and LightGBM's calls end with an error or a result.
func FuzzBridgeSums(f *testing.F) {
	var jobs []*liars.Job
	for i, work := range []func(context.Context, *communicator.Comm) error{xgboostBins, lightGBMBins, xgboostRounds, lightGBMRounds} {
		jobs = append(jobs, liars.Rehearse(f, true, work))
		for _, results := range liars.Results(uint64(i), 8) {
			f.Add(uint8(i), results)
		}
	}
	f.Fuzz(func(t *testing.T, job uint8, results []byte) {
		_ = jobs[int(job)%len(jobs)].Run(t, results, liars.Announcement{})
	})
}
