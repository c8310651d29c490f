package tree_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/tree"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const features, classes = 20, 7

func site(rank, rows int) *frame.Frame {
	random, f := rand.New(rand.NewPCG(uint64(rank), 1)), &frame.Frame{Rows: rows}
	for i := range features {
		values := make([]float32, rows)
		for row := range values {
			values[row] = random.Float32() + float32(rank)/4
		}
		f.Add(frame.Numbers(strconv.Itoa(i), values))
	}
	labels := make([]float32, rows)
	for row := range labels {
		labels[row] = float32(int(5*f.Columns[0].At(row)+3*random.Float32()) % classes)
	}
	f.Add(frame.Numbers("y", labels))
	return f
}

// train returns the model of three sites, and the round trips for its histograms.
func train(t *testing.T, p params.Params) (file []byte, trips int) {
	comms := commtest.Memory(3)
	err := commtest.Each(len(comms), func(rank int) error {
		defer func() { _ = comms[rank].Close() }()
		agg := aggregate.New(comms[rank])
		data, err := boost.NewData(site(rank, []int{900, 0, 200}[rank]), p)
		if err != nil {
			return err
		}
		rows, err := boost.Prepare(t.Context(), agg, data, p, boost.Options{Threads: 1 + rank})
		if err != nil {
			return err
		}
		dataset, err := rows.Bin(t.Context(), agg)
		if err != nil {
			return err
		}
		result, err := dataset.Fit(t.Context(), agg, p)
		if err == nil && rank == 0 {
			file, trips = result.File, agg.Traffic()[aggregate.Histograms].Trips
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return file, trips
}

func TestTheBudgetChangesTheTripsAndTheMemoryButNeverTheModel(t *testing.T) {
	testenv.Slow(t)
	allocated := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.TotalAlloc
	}
	for _, share := range []float64{1, 0.7} {
		t.Run("", func(t *testing.T) {
			p := params.Defaults()
			p.Label, p.Rounds = "y", 2
			p.MaxDepth, p.MaxBins = 6, params.MaxBins
			p.Subsample, p.Colsample = share, share
			start := allocated()
			want, trips := train(t, p)
			plenty := allocated() - start
			if trips != p.Rounds*p.MaxDepth {
				t.Errorf("with room for all, there were %d trips", trips)
			}
			const histogram = features * params.MaxBins * 24
			for _, histograms := range []int64{25, 0} {
				tree.SetBudget(t, histograms*histogram)
				start = allocated()
				got, more := train(t, p)
				saved := int64(plenty) - int64(allocated()-start)
				if !bytes.Equal(got, want) || more <= trips || saved < 50*histogram {
					t.Errorf("with room for %d histograms: the same model: %t, %d trips, %d bytes saved", histograms, bytes.Equal(got, want), more, saved)
				}
			}
		})
	}
}
