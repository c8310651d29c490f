package binning

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

func cutGrid(values []float32, bins int) (*grid, []float32, []int64) {
	g := newGrid()
	for round := 1; ; round++ {
		g.count(slices.Collect(slices.Chunk(values, frame.ChunkRows)))
		if round == gridRounds || !g.divide(bins) {
			edges, rows := g.cut(bins)
			return g, edges, rows
		}
	}
}

func TestBinsAgreeWithTheirEdges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SliceOfN(rapid.Float32Range(-math.MaxFloat32, math.MaxFloat32), 1, 60)
		values := slices.Repeat(some.Draw(t, "values"), rapid.IntRange(1, 15).Draw(t, "repeats"))
		limit := rapid.IntRange(2, 255).Draw(t, "bins")
		others := append(some.Draw(t, "others"), float32(math.NaN()))
		all := slices.Concat(values, others)
		for i := range all {
			all[i] += 0 // as the table reader does with -0
		}
		g, edges, rows := cutGrid(all[:len(values)], limit)
		bins, counts := make([]uint8, len(all)), make([]int64, len(edges))
		g.assign(bins, all)
		for i, v := range all {
			want := len(edges)
			if v == v {
				want = len(slices.DeleteFunc(slices.Clone(edges), func(e float32) bool { return e > v })) - 1
			}
			if int(bins[i]) != want {
				t.Fatalf("%v is in bin %d of %v", v, bins[i], edges)
			}
			if i < len(values) {
				counts[want]++
			}
		}
		if len(edges) > limit || !slices.Equal(counts, rows) {
			t.Fatalf("%d bins with rows %v, counted as %v", len(edges), counts, rows)
		}
	})
}

func TestTiesDoNotUseUpTheBins(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for name, c := range map[string]struct {
		draw func() float64
		want int
	}{
		"normal":     {random.NormFloat64, 250},
		"ages":       {func() float64 { return float64(random.IntN(106)) }, 106},
		"95% zeros":  {func() float64 { return max(random.NormFloat64()-1.645, 0) }, 250},
		"timestamps": {func() float64 { return 1.7e9 + 1e6*random.Float64() }, 250},
	} {
		values := make([]float32, 50_000)
		for i := range values {
			values[i] = float32(c.draw())
		}
		if _, edges, _ := cutGrid(values, 255); len(edges) < c.want {
			t.Errorf("%s: %d bins, want %d", name, len(edges), c.want)
		}
	}
}

func TestSynthesisingNeedsABin(t *testing.T) {
	comm := commtest.Memory(1)[0]
	defer func() { _ = comm.Close() }()
	if err := Synthesise(t.Context(), comm, [][]float32{{1}}, [][]float32{{0}}, 0); !errors.Is(err, communicator.ErrInvalid) {
		t.Error(err)
	}
}
