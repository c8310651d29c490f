package bridge

import (
	"context"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/federated"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

const parties, nodeSize = 3, 64

// counter notes how many values of each type a party sums.
type counter struct {
	communicator.Backend
	sent map[communicator.Type]int
}

type countedGroup struct {
	communicator.Group
	sent map[communicator.Type]int
}

func (c counter) OpenGroup(ctx context.Context, members communicator.Membership) (communicator.Group, error) {
	group, err := c.Backend.(communicator.Collectives).OpenGroup(ctx, members)
	return countedGroup{group, c.sent}, err
}

func (g countedGroup) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	g.sent[call.Type] += call.Length
	return g.Group.Run(ctx, call, chunks)
}

// federation is a real one, with masks.
type federation struct {
	*testing.T
	summers [parties]*Summer
	sent    [parties]map[communicator.Type]int
	random  *rand.Rand
}

func newFederation(t *testing.T) *federation {
	local, err := localhub.Start(parties, hub.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f := &federation{T: t, random: rand.New(rand.NewPCG(1, 2))}
	t.Cleanup(func() { _ = local.Close() })
	f.each(func(ctx context.Context, rank int) error {
		settings := map[string]string{"COMMUNICATOR_ROSTER": local.Roster, "COMMUNICATOR_KEY": local.Keys[rank], "COMMUNICATOR_ADDRESS": local.Address}
		backend, err := federated.New(ctx, plugins.Config{Settings: settings, Rank: rank, Size: parties, InProcess: true, Logger: hclog.NewNullLogger()})
		if err != nil {
			return err
		}
		f.sent[rank] = map[communicator.Type]int{}
		comm, err := communicator.New(ctx, counter{backend, f.sent[rank]}, communicator.Options{})
		f.summers[rank] = NewSummer(comm)
		return err
	})
	t.Cleanup(func() {
		_ = commtest.Each(parties, func(rank int) error { return f.summers[rank].comm.Close() })
	})
	return f
}

func (f *federation) each(do func(ctx context.Context, rank int) error) {
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	if err := commtest.Each(parties, func(rank int) error { return do(ctx, rank) }); err != nil {
		f.Fatal(err)
	}
}

// draw returns each party's histograms, with one size for each node.
func (f *federation) draw(sizes ...float64) (inputs [parties][]float64) {
	for rank := range inputs {
		for i := range nodeSize * len(sizes) {
			inputs[rank] = append(inputs[rank], sizes[i/nodeSize]*(f.random.Float64()-0.3))
		}
	}
	return inputs
}

// sum checks one call against the exact sums, and returns how many values crossed as floats.
func (f *federation) sum(inputs [parties][]float64) (floats int) {
	f.Helper()
	var results [parties][]float64
	clear(f.sent[0])
	f.each(func(ctx context.Context, rank int) error {
		results[rank] = slices.Clone(inputs[rank])
		return f.summers[rank].Sum(ctx, results[rank], nodeSize)
	})
	want := make([]float64, len(inputs[0]))
	for i := range want {
		want[i] = exactSum(inputs[0][i], inputs[1][i], inputs[2][i])
	}
	for i, got := range results[0] {
		limit := 2 * largest(want[i/nodeSize*nodeSize:][:nodeSize])[i&1] / leastUnits
		if slices.Compare([]float64{got}, want[i:][:1]) != 0 && !(math.Abs(got-want[i]) <= limit) {
			f.Fatalf("value %d is %v, want %v", i, got, want[i])
		}
	}
	if slices.Compare(results[0], results[1]) != 0 || slices.Compare(results[0], results[2]) != 0 {
		f.Fatal("the parties have different sums")
	}
	return f.sent[0][communicator.Float64]
}

func exactSum(values ...float64) float64 {
	total := new(big.Rat)
	for _, x := range values {
		if math.IsNaN(x) || math.IsInf(x, 0) {
			return x
		}
		total.Add(total, new(big.Rat).SetFloat64(x))
	}
	x, _ := total.Float64()
	return x
}

func (f *federation) wantFloats(what string, want int, inputs [parties][]float64) {
	f.Helper()
	if got := f.sum(inputs); got != want {
		f.Errorf("%s: %d values crossed as floats, want %d", what, got, want)
	}
}

func (f *federation) nextRound() {
	for _, s := range f.summers {
		s.NextRound()
	}
}

func TestOnlyWhatTheUnitsCannotCarryCrossesAsFloats(t *testing.T) {
	f := newFederation(t)
	f.wantFloats("the first call", nodeSize, f.draw(1))
	f.wantFloats("smaller nodes", 0, f.draw(1, 1e-2, 1e-5))
	f.wantFloats("a tiny node and an empty one", 2*nodeSize, f.draw(1, 1e-12, 0.1, 0))
	f.wantFloats("a sudden rise", 2*nodeSize, f.draw(1e30, 1))
	f.wantFloats("after the rise", 0, f.draw(1e30))
	for size := 1e30; size > 1e-30; size /= 100 {
		f.nextRound()
		f.wantFloats("a steady fall", 0, f.draw(size))
	}
	for _, special := range []float64{math.NaN(), math.Inf(1), math.MaxFloat64} {
		inputs := f.draw(1e-30)
		inputs[1][7] = special
		f.wantFloats("a special value", nodeSize, inputs)
	}
}

func TestPartiesWhoseGradientsCancelGetMoreHeadroom(t *testing.T) {
	f := newFederation(t)
	var floats int
	for range 4 {
		inputs := f.draw(1)
		for i := range inputs[0] {
			inputs[0][i] += 5000
			inputs[1][i] -= 5000
		}
		floats = f.sum(inputs)
	}
	if floats > 0 {
		t.Error("the fourth call was still summed again")
	}
}

func TestSumsOfAnySizesInAnyOrderAreRight(t *testing.T) {
	f := newFederation(t)
	size := 1.0
	for range 300 {
		size = math.Ldexp(size, f.random.IntN(17)-8)
		inputs := f.draw(size, math.Ldexp(size, -f.random.IntN(40)))
		inputs[f.random.IntN(parties)][f.random.IntN(2*nodeSize)] *= math.Ldexp(1, f.random.IntN(10))
		clear(inputs[2][:f.random.IntN(2)*2*nodeSize])
		f.sum(inputs)
		if f.random.IntN(3) == 0 {
			f.nextRound()
		}
	}
}

func TestAValueThatDoesNotFitStillSendsItsLowDigits(t *testing.T) {
	lanes := make([]int64, 6)
	fits := encode(lanes, []float64{7, -7, 8, -8, 19, -43}, pair{1, 1}, 8)
	if want := []int64{7, -7, -8, -8, 3, 5}; fits || !slices.Equal(lanes, want) {
		t.Errorf("got %v, want %v; fits: %v", lanes, want, fits)
	}
}
