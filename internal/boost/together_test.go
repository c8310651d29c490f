package boost_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// siteRows are the sizes of the sites, whose ranges differ too.
var siteRows = []int{2500, 0, 90}

func site(rank int) *frame.Frame {
	random := rand.New(rand.NewPCG(uint64(rank), 1))
	var as, bs, ys []float32
	for range siteRows[rank] {
		a, b := float32(random.NormFloat64()+float64(rank)), float32(random.Float64())
		as, bs, ys = append(as, a), append(bs, b), append(ys, a*b+float32(random.NormFloat64()))
	}
	f := &frame.Frame{Rows: len(ys)}
	f.Add(frame.Numbers("a", as))
	f.Add(frame.Numbers("b", bs))
	f.Add(frame.Numbers("y", ys))
	return f
}

func baseParams() params.Params {
	p := params.Defaults()
	p.Label, p.Rounds, p.MaxDepth = "y", 6, 3
	return p
}

func dataset(ctx context.Context, agg *aggregate.Aggregator, f *frame.Frame) (*boost.Dataset, error) {
	data, err := boost.NewData(f, baseParams())
	if err != nil {
		return nil, err
	}
	rows, err := boost.Prepare(ctx, agg, data, baseParams(), boost.Options{})
	if err != nil {
		return nil, err
	}
	return rows.Bin(ctx, agg)
}

// atEachSite returns each rank's error.
func atEachSite(t *testing.T, work func(context.Context, *communicator.Comm, *boost.Dataset) error) []error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	comms, errs := commtest.Memory(len(siteRows)), make([]error, len(siteRows))
	err := commtest.Each(len(comms), func(rank int) error {
		defer func() { _ = comms[rank].Close() }()
		d, err := dataset(ctx, aggregate.New(comms[rank]), site(rank))
		if err == nil {
			errs[rank] = work(ctx, comms[rank], d)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return errs
}

func calls(agg *aggregate.Aggregator) (n int) {
	for _, amount := range agg.Traffic() {
		n += amount.Calls
	}
	return n
}

func TestFiveModelsAtOnceTakeTheRoundTripsOfOne(t *testing.T) {
	const models = 5
	variant := func(i int) params.Params {
		p := baseParams()
		p.LearningRate, p.Lambda = 0.1*float64(i+1), float64(i+2)
		return p
	}
	errs := atEachSite(t, func(ctx context.Context, comm *communicator.Comm, d *boost.Dataset) error {
		var alone, together [models][]byte
		var callsAlone []int
		for i := range models {
			agg := aggregate.New(comm)
			result, err := d.Fit(ctx, agg, variant(i))
			if err != nil {
				return err
			}
			alone[i], callsAlone = result.File, append(callsAlone, calls(agg))
		}
		agg := aggregate.New(comm)
		err := agg.Together(ctx, models, func(i int, agg *aggregate.Aggregator) error {
			result, err := d.Fit(ctx, agg, variant(i))
			if err == nil {
				together[i] = result.File
			}
			return err
		})
		if calls(agg) != slices.Max(callsAlone) || calls(agg) < 6*3 {
			t.Errorf("together they took %d calls, and alone %v", calls(agg), callsAlone)
		}
		for i := range models {
			if !bytes.Equal(alone[i], together[i]) || bytes.Equal(alone[i], alone[(i+1)%models]) {
				t.Errorf("model %d is not its own", i)
			}
		}
		return err
	})
	for _, err := range errs {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestModelsOfUnlikeLengthsShareTheirCalls(t *testing.T) {
	variant := func(i int) params.Params {
		p := baseParams()
		p.Rounds, p.MaxDepth = 2+3*i, 4-i
		return p
	}
	errs := atEachSite(t, func(ctx context.Context, comm *communicator.Comm, d *boost.Dataset) error {
		files := make([][]byte, 3)
		err := aggregate.New(comm).Together(ctx, len(files), func(i int, agg *aggregate.Aggregator) error {
			result, err := d.Fit(ctx, agg, variant(i))
			if err == nil {
				files[i] = result.File
			}
			return err
		})
		for i := 0; i < len(files) && err == nil; i++ {
			var alone *boost.Result
			alone, err = d.Fit(ctx, aggregate.New(comm), variant(i))
			if err == nil && !bytes.Equal(alone.File, files[i]) {
				t.Errorf("model %d differs from the one trained alone", i)
			}
		}
		return err
	})
	for _, err := range errs {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestSumsOfOneLengthThatBelongToOtherModelsAreRefused(t *testing.T) {
	errs := atEachSite(t, func(ctx context.Context, comm *communicator.Comm, _ *boost.Dataset) error {
		return aggregate.New(comm).Together(ctx, 2, func(i int, agg *aggregate.Aggregator) error {
			if i != min(comm.Rank(), 1) {
				return nil
			}
			return agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) { p.Counts([]int64{1}, 8) })
		})
	})
	for rank, err := range errs {
		if err == nil || !strings.Contains(err.Error(), "out of step") {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
}

func TestTrainingLeavesTheCallersColumnsAsTheyWere(t *testing.T) {
	comm := commtest.Memory(1)[0]
	defer func() { _ = comm.Close() }()
	f, agg := site(0), aggregate.New(comm)
	d, err := dataset(t.Context(), agg, f)
	if err == nil {
		_, err = d.Fit(t.Context(), agg, baseParams())
	}
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range site(0).Columns {
		if !slices.EqualFunc(c.Chunks, f.Columns[i].Chunks, slices.Equal) {
			t.Errorf("column %s changed", c.Name)
		}
	}
}
