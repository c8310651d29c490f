package boost

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSummingPackedLanesSumsTheValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parties := rapid.SampledFrom([]int{2, 3, 4, 5, 9, 1000}).Draw(t, "parties")
		widths := rapid.SliceOf(rapid.UintRange(0, 61)).Draw(t, "widths")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		walk := func(p *packer, values []int64) {
			for i, width := range widths {
				if width%3 == 0 {
					p.unsigned(&values[i], width)
				} else {
					p.signed(&values[i], width)
				}
			}
		}
		want, room := make([]int64, len(widths)), make([]int64, len(widths))
		var p, total packer
		for party := range parties {
			values := make([]int64, len(widths))
			for i, width := range widths {
				if party == 0 {
					room[i] = 1<<width - 1
				}
				values[i] = []int64{0, room[i], random.Int64N(room[i] + 1)}[random.IntN(3)]
				if room[i] -= values[i]; width%3 != 0 && random.IntN(2) == 0 {
					values[i] = -values[i]
				}
			}
			addInto(want, values)
			p.startPacking(parties)
			walk(&p, values)
			if p.finishPacking(); p.overflow {
				t.Fatal("a value that fits was refused")
			}
			if party == 0 {
				total.startPacking(parties)
				total.lanes = make([]uint64, len(p.lanes))
			}
			for i, lane := range p.lanes {
				if total.lanes[i] += lane; total.lanes[i] < lane {
					t.Fatal("a lane overflowed")
				}
			}
		}
		got := make([]int64, len(widths))
		total.startUnpacking()
		if walk(&total, got); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestPackingNoticesAValueThatDoesNotFit(t *testing.T) {
	for _, v := range []int64{-1, 8} {
		var p packer
		p.startPacking(2)
		if p.unsigned(&v, 3); !p.overflow {
			t.Errorf("%d fitted in 3 bits", v)
		}
	}
}

func TestTheHistogramKernelMatchesPlainGo(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		stride, n := 1+random.IntN(9), 1+random.IntN(70)
		bins, gradients := make([]uint8, n*stride), make([]pair, n)
		for i := range bins {
			bins[i], gradients[i/stride] = uint8(random.Uint32()), pair{random.Int64() - 1<<62, random.Int64()}
		}
		var slots []slot
		for f := range uint32(stride) {
			if random.IntN(4) > 0 {
				slots = append(slots, slot{f, uint32(len(slots)) * maxBins})
			}
		}
		rows := slices.DeleteFunc(slices.Clone(everyRow[:n]), func(uint16) bool { return random.IntN(3) == 0 })
		got, want := make([]pair, stride*maxBins), make([]pair, stride*maxBins)
		accumulate(got, slots, bins, stride, gradients, rows)
		accumulatePlain(want, slots, bins, stride, gradients, rows)
		if !slices.Equal(got, want) {
			t.Fatalf("%d rows of %d features differ", len(rows), stride)
		}
	}
}

func TestAnExactSumKeepsSmallValuesBesideHugeOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sum exactSum
		exact := new(big.Float).SetPrec(400)
		for _, v := range rapid.SliceOf(rapid.Float32Range(0, 1e6)).Draw(t, "values") {
			sum.add(1e200)
			sum.add(float64(v))
			sum.add(-1e200)
			exact.Add(exact, big.NewFloat(float64(v)))
		}
		if want, _ := exact.Float64(); math.Abs(sum.value()-want) > 1e-15*want {
			t.Fatalf("got %v, want %v", sum.value(), want)
		}
	})
}

func cutGrid(values []float32, bins int) (*grid, []float32, []int64) {
	g := newGrid()
	for round := 1; ; round++ {
		if g.count(slices.Collect(slices.Chunk(values, chunkRows))); round == gridRounds || !g.divide(bins) {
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
