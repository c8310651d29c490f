package tree

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

func TestTheHistogramKernelMatchesPlainGo(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		stride, n := 1+random.IntN(9), 1+random.IntN(70)
		bins, gradients := make([]uint8, n*stride), make([]exactmath.Pair, n)
		for i := range bins {
			bins[i], gradients[i/stride] = uint8(random.Uint32()), exactmath.Pair{G: random.Int64() - 1<<62, H: random.Int64()}
		}
		var slots []slot
		for f := range uint32(stride) {
			if random.IntN(4) > 0 {
				slots = append(slots, slot{f, uint32(len(slots)) * params.MaxBins})
			}
		}
		rows := slices.DeleteFunc(slices.Clone(everyRow[:n]), func(uint16) bool { return random.IntN(3) == 0 })
		got, want := make([]exactmath.Pair, stride*params.MaxBins), make([]exactmath.Pair, stride*params.MaxBins)
		extra := random.Int64()
		accumulate(got, slots, bins, stride, gradients, rows, extra)
		accumulatePlain(want, slots, bins, stride, gradients, rows, extra)
		if !slices.Equal(got, want) {
			t.Fatalf("%d rows of %d features differ", len(rows), stride)
		}
		values := make([]int64, len(rows))
		for i, row := range rows {
			values[i] = gradients[row].G
		}
		words := make([]int64, len(want))
		accumulateWords(words, slots, bins, stride, values, rows)
		if !slices.EqualFunc(words, want, func(word int64, p exactmath.Pair) bool { return word == p.G }) {
			t.Fatalf("the words of %d rows of %d features differ", len(rows), stride)
		}
	}
}

func TestRowsAreCountedRightHoweverWideTheHessians(t *testing.T) {
	const rows = 3000
	random := rand.New(rand.NewPCG(5, 6))
	b := &block.Block{Rows: rows, ByColumn: make([]uint8, rows)}
	for row := range rows {
		b.ByColumn[row] = uint8(random.IntN(20) / 19) // nearly all in one bin
	}
	b.ByRow = b.ByColumn
	state := &block.State{Block: b, Gradients: [][]exactmath.Pair{make([]exactmath.Pair, rows)}, Order: [][]uint16{make([]uint16, rows)}}
	l := NewLearner(params.ForRows(rows), []binning.Bins{{Rows: make([]int64, 2)}}, []*block.State{state, state}, 1)
	for bits := range 62 - int(exactmath.BitsFor(2*rows)) {
		want := histogram{make([]exactmath.Pair, 2), make([]int64, 2)}
		for row, bin := range b.ByColumn {
			p := exactmath.Pair{G: -1, H: 1 << bits}
			state.Gradients[0][row] = p
			want.sums[bin] = want.sums[bin].Plus(p).Plus(p)
			want.rows[bin] += 2
		}
		got := l.Start(0, 1, exactmath.Scales{H: exactmath.Scale{Shift: bits}}).first[0].histogram
		if !reflect.DeepEqual(*got, want) {
			t.Errorf("with %d bits: got %v, want %v", bits, *got, want)
		}
	}
}
