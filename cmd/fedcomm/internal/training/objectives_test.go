package training

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const sparseColumn, weightColumn = 3, 5

// studyOf deals weighted rows of any objective. The column named sparse holds the exposure or the event.
func studyOf(o model.Objective, parties int, seed uint64, change func(*params.Params)) []*party {
	p := testParams()
	p.Objective, p.Weight = o, "w"
	extra := func(_ int, was string) string { return was }
	switch {
	case o == model.Cox:
		p.Event, extra = "sparse", func(row int, _ string) string { return fmt.Sprint(min(row%3, 1)) }
	case o.LogLink():
		p.Exposure, extra = "sparse", func(row int, _ string) string { return fmt.Sprint(1 + float64(row%7)/4) }
	}
	change(&p)
	return deal(p, parties, withCell(rowsFor(o, 600, 1), sparseColumn, extra), withCell(rowsFor(o, 150, 2), sparseColumn, extra), seed)
}

func unchanged(*params.Params) {}

func TestEveryObjectiveDependsOnTheSetOfRowsAloneAndLearns(t *testing.T) {
	for _, o := range []model.Objective{model.Poisson, model.Tweedie, model.Cox} {
		change := func(p *params.Params) { p.Subsample, p.Monotone = 0.8, []string{"age=1"} }
		alone := studyOf(o, 1, 1, change)
		var losses []float64
		alone[0].options.progress = func(r boost.Report) { losses = append(losses, r.Valid.Loss()) }
		want, got := mustTrain(t, alone...), mustTrain(t, studyOf(o, 4, 2, change)...)
		if !bytes.Equal(got.File, want.File) || !reflect.DeepEqual(got.Final, want.Final) {
			t.Errorf("%s: four parties end with %+v, and one with %+v", o, got.Final, want.Final)
		}
		if losses[4] >= losses[0] || alone[0].warnings != "" {
			t.Errorf("%s: the losses are %v, and the warnings %q", o, losses, alone[0].warnings)
		}
	}
}

func TestTheTalliesOfSelectedRowsAddUp(t *testing.T) {
	r := mustTrain(t, studyOf(model.Tweedie, 1, 1, unchanged)...)
	tally := func(states ...*block.State) *objective.Pass {
		return objective.Measure(r.Model, &block.Set{}, states, exactmath.Scales{}, false, 1)
	}
	order, all := rand.New(rand.NewPCG(1, 1)).Perm(600), r.Train[0]
	parts := tally(all.Select(order[:100]))
	parts.Merge(&tally(all.Select(order[100:])).Tally)
	if whole := tally(all); parts.Loss != whole.Loss || parts.Weight != whole.Weight {
		t.Errorf("the parts lose %g, and the whole %g", parts.Loss.Value(), whole.Loss.Value())
	}
}

func TestExtremeCountsTimesAndWeightsStayFinite(t *testing.T) {
	testenv.Slow(t)
	for _, o := range []model.Objective{model.Poisson, model.Tweedie, model.Cox} {
		for seed := range uint64(6) {
			random := rand.New(rand.NewPCG(seed, 3))
			p := testParams()
			p.Objective, p.Weight, p.Rounds = o, "w", 25
			p.LearningRate, p.Lambda, p.MinChildWeight = 1, 0, 0
			rows := withCell(rowsFor(o, 60, seed), labelColumn, func(int, string) string { return pick(random, "0", "1e-20", "3", "1e15") })
			rows = withCell(rows, weightColumn, func(int, string) string { return pick(random, []string{"1", "0", "1e-20", "1e20"}[:1+seed%4]...) })
			cells := []string{"1e-15", "1", "1e15"}
			if o == model.Cox {
				p.Event, cells = "sparse", []string{"0", "1"}
			} else {
				p.Exposure = "sparse"
			}
			rows = withCell(rows, sparseColumn, func(int, string) string { return pick(random, cells...) })
			r := mustTrain(t, deal(p, 2, rows, nil, seed)...)
			_, err := model.Decode(r.File)
			if loss := r.Final.Train.Loss(); err != nil || math.IsNaN(loss) || math.IsInf(loss, 0) {
				t.Errorf("%s, seed %d: the loss is %g; %v", o, seed, loss, err)
			}
		}
	}
}

func TestCellsThatAnObjectiveCannotTakeAreRefused(t *testing.T) {
	for _, c := range []struct {
		objective  model.Objective
		column     int
		cell, want string
	}{
		{model.Poisson, labelColumn, "-1", "needs a label from 0"},
		{model.Poisson, labelColumn, "0", "has a label above 0"},
		{model.Tweedie, sparseColumn, "0", "needs an exposure"},
		{model.Tweedie, sparseColumn, "", "needs an exposure"},
		{model.Cox, labelColumn, "-4", "needs a time"},
		{model.Cox, sparseColumn, "2", "needs 1 for an event"},
		{model.Cox, sparseColumn, "0", "has an event"},
	} {
		parties := studyOf(c.objective, 1, 1, unchanged)
		parties[0].data = file(withCell(strings.Split(parties[0].data, "\n")[1:], c.column, func(int, string) string { return c.cell }))
		mustRefuse(t, parties, c.want)
	}
}

// probes returns rows for a model of rowsFor, in runs of that length within which only the swept feature changes, upwards.
func probes(m *model.Model, swept string, run int) *frame.Frame {
	random, f := rand.New(rand.NewPCG(9, 9)), &frame.Frame{Rows: 100 * run}
	for _, feature := range m.Features {
		scale := map[string]float32{"b": 1e6, "age": 30}[feature.Name] + 1
		values := make([]float32, f.Rows)
		for row := range values {
			switch {
			case feature.Name == swept:
				values[row] = scale * (float32(row%run)/float32(run)*6 - 3)
			case row%run > 0:
				values[row] = values[row-1]
			case feature.Categorical:
				values[row] = float32(random.IntN(8))
			default:
				values[row] = scale * pick(random, float32(random.NormFloat64()), 2, float32(math.NaN()))
			}
		}
		c := frame.Numbers(feature.Name, values)
		if feature.Categorical {
			c.Kind, c.Words = frame.Text, []string{"a new ward", "ward 0", "ward 1", "ward 2", "ward 3", "ward 4", "ward 5", "ward 6"}
		}
		f.Add(c)
	}
	return f
}

func marginsOf(t *testing.T, m *model.Model, f *frame.Frame) [][]float32 {
	t.Helper()
	margins, err := boost.Margins(t.Context(), m, f, 1)
	if err != nil {
		t.Fatal(err)
	}
	return margins
}

// follows reports whether a model goes in that direction along a feature, wherever the others are.
func follows(t *testing.T, m *model.Model, feature string, direction int) bool {
	const run = 60
	for margins := range slices.Chunk(marginsOf(t, m, probes(m, feature, run))[0], run) {
		if direction < 0 {
			slices.Reverse(margins)
		}
		if !slices.IsSorted(margins) {
			return false
		}
	}
	return true
}

func TestMonotoneFeaturesHoldEverywhere(t *testing.T) {
	testenv.Slow(t)
	for _, o := range slices.DeleteFunc(slices.Clone(model.Objectives), func(o model.Objective) bool { return o == model.Multiclass }) {
		free := mustTrain(t, studyOf(o, 1, 1, func(p *params.Params) { p.MaxDepth = 6 })...).Model
		bound := mustTrain(t, studyOf(o, 2, 1, func(p *params.Params) { p.MaxDepth, p.Monotone = 6, []string{"A=1", " b = -1"} })...).Model
		if !follows(t, bound, "a", 1) || !follows(t, bound, "b", -1) {
			t.Errorf("%s: the model is not monotone", o)
		}
		if follows(t, free, "a", 1) || follows(t, free, "b", -1) || follows(t, bound, "a", -1) {
			t.Errorf("%s: the free model is monotone, or the bound one flat", o)
		}
	}
}

func TestMistakesInMonotoneAreRefused(t *testing.T) {
	for entries, want := range map[string]string{
		"agee=1": `has no feature "agee"`, "y=1": `has no feature "y"`, "ward=1": "have no order",
		"age": "entries such as", "age=2": "entries such as", "age=1,Age=-1": "both directions", "age=1": "multiclass",
	} {
		parties := studyOf(model.Multiclass, 1, 1, func(p *params.Params) { p.Monotone = strings.Split(entries, ",") })
		if err := parties[0].params.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			mustRefuse(t, parties, want)
		}
	}
}
