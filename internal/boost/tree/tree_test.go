package tree

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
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
		accumulate(got, slots, bins, stride, gradients, rows)
		accumulatePlain(want, slots, bins, stride, gradients, rows)
		if !slices.Equal(got, want) {
			t.Fatalf("%d rows of %d features differ", len(rows), stride)
		}
	}
}

func TestALevelPastTheLimitIsRefusedBeforeItIsMade(t *testing.T) {
	refused := func(err error, want string) {
		if !strings.Contains(fmt.Sprint(err), want+" GiB, and the limit is 8") {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	full := binning.Bins{Rows: make([]int64, params.MaxBins)}
	refused(CheckLevel(params.Defaults(), slices.Repeat([]binning.Bins{full}, 8300), 0, model.MaxNames), "depth 0 would take 8.1")

	// The root splits on the first feature.
	bins := slices.Repeat([]binning.Bins{full}, 1<<20+1)
	bins[0] = binning.Bins{Edges: []float32{0, 1}, Rows: []int64{9, 9, 0}}
	l := &Learner{params: params.Defaults(), bins: bins}
	sums := []exactmath.Pair{{G: 9, H: 9}, {G: -9, H: 9}, {}}
	root := &node{tree: &treeBuilder{slots: []slot{{}}, tree: make(model.Tree, 1)}, histogram: &histogram{sums: sums}}
	_, err := l.Grow(t.Context(), nil, Roots{root}, exactmath.Scales{})
	refused(err, "depth 1 would take 8.1")
}
