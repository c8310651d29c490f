package training

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var objectives = []model.Objective{model.Binary, model.Multiclass, model.Regression}

func TestModelBytesAreTheSameFor1To5Parties(t *testing.T) {
	testenv.Slow(t)
	// The hashes hold on every CPU. Released checkpoints resume with these bits, so they cannot change.
	for objective, want := range map[model.Objective]string{model.Binary: "b949a62f53885dd1", model.Multiclass: "9e9ff6bdea61cf54", model.Regression: "6bd3b0229b474234"} {
		rows, p := rowsFor(objective, 3000, 1), testParams()
		p.GradientBits = 17
		for _, n := range []int{1, 2, 3, 5} {
			r := mustTrain(t, deal(p, n, rows, nil, uint64(n))...)
			if got := fmt.Sprintf("%.8x", sha256.Sum256(r.File)); got != want || r.Model.Objective != objective {
				t.Errorf("%s with %d parties: a %s model with hash %s, want %s", objective, n, r.Model.Objective, got, want)
			}
		}
	}
}

func TestModelAndMetricsDependOnTheSetOfRowsAlone(t *testing.T) {
	testenv.Slow(t)
	rapid.Check(t, func(t *rapid.T) {
		p := testParams()
		p.Objective = rapid.SampledFrom(objectives).Draw(t, "objective")
		p.Rounds, p.MaxDepth = rapid.IntRange(1, 6).Draw(t, "rounds"), rapid.IntRange(1, 5).Draw(t, "depth")
		p.LearningRate = rapid.SampledFrom([]float64{0.1, 1}).Draw(t, "rate")
		p.Subsample = rapid.SampledFrom([]float64{1, 0.6, 0.01}).Draw(t, "subsample")
		p.Colsample = rapid.SampledFrom([]float64{1, 0.5}).Draw(t, "colsample")
		p.Lambda = rapid.SampledFrom([]float64{1, 0}).Draw(t, "lambda")
		p.MinChildWeight = rapid.SampledFrom([]float64{1, 0}).Draw(t, "child weight")
		p.MinLeafRows = rapid.SampledFrom([]int{1, 7, params.Auto}).Draw(t, "leaf rows")
		p.MinCategoryRows = rapid.SampledFrom([]int{1, 30, params.Auto}).Draw(t, "category rows")
		p.MaxBins = rapid.SampledFrom([]int{256, 2, 16, params.Auto}).Draw(t, "bins")
		p.Weight = rapid.SampledFrom([]string{"w", ""}).Draw(t, "weight")
		p.EarlyStopping, p.Seed = rapid.IntRange(0, 2).Draw(t, "patience"), rapid.Int64().Draw(t, "seed")
		p.Pipeline = p.LearningRate < 1 && rapid.Bool().Draw(t, "pipeline")
		seed := rapid.Uint64().Draw(t, "rows' seed")
		rows, valid := rowsFor(p.Objective, rapid.IntRange(80, 400).Draw(t, "rows"), seed), rowsFor(p.Objective, 60, seed+1)

		alone := mustTrain(t, deal(p, 1, rows, valid, 0)...)
		together := mustTrain(t, deal(p, rapid.SampledFrom([]int{2, 3, 5}).Draw(t, "parties"), rows, valid, seed)...)
		if !bytes.Equal(alone.File, together.File) || !reflect.DeepEqual(alone.Final, together.Final) {
			t.Fatal("the split changed the model or its metrics")
		}
	})
}

func TestThreadsShareLargeNodesWithoutChangingTheModel(t *testing.T) {
	p := testParams()
	p.Rounds, p.MinLeafRows = 2, 2
	data := file(rowsFor(model.Binary, 3*block.MaxRows+5, 1))
	one := mustTrain(t, &party{data: data, params: p})
	if many := mustTrain(t, &party{data: data, params: p, options: options{threads: 5}}); !bytes.Equal(one.File, many.File) {
		t.Error("5 threads gave another model than 1")
	}
}

func TestEveryControlChangesTheModel(t *testing.T) {
	data := file(rowsFor(model.Binary, 500, 1))
	seen := map[string]int{}
	for i, change := range []func(*params.Params){
		func(*params.Params) {},
		func(p *params.Params) { p.Weight = "w" },
		func(p *params.Params) { p.Subsample = 0.5 },
		func(p *params.Params) { p.Subsample, p.Seed = 0.5, 1 },
		func(p *params.Params) { p.Colsample = 0.5 },
		func(p *params.Params) { p.Lambda = 9 },
		func(p *params.Params) { p.MinChildWeight = 9 },
		func(p *params.Params) { p.MinLeafRows = 50 },
		func(p *params.Params) { p.MaxBins = 4 },
		func(p *params.Params) { p.PositiveClass = "0" },
		func(p *params.Params) { p.GradientBits = 17 },
		func(p *params.Params) { p.Pipeline = true },
	} {
		p := testParams()
		change(&p)
		got := string(mustTrain(t, &party{data: data, params: p}).File)
		if other, ok := seen[got]; ok {
			t.Errorf("changes %d and %d gave one model", other, i)
		}
		seen[got] = i
	}
}

func TestLeavesKeepTheirMinimumOfRowsAndSamplingTakesItsShare(t *testing.T) {
	p := testParams()
	p.MinLeafRows, p.Subsample = 40, 0.5
	for _, tree := range mustTrain(t, deal(p, 3, rowsFor(model.Regression, 2000, 1), nil, 1)...).Model.Trees {
		if len(tree) < 5 || math.Abs(float64(tree[0].Cover)-1000) > 100 {
			t.Errorf("a tree has %d nodes and %v rows", len(tree), tree[0].Cover) // a regression's cover counts rows
		}
		if slices.ContainsFunc(tree, func(n model.Node) bool { return n.Cover < 40 }) {
			t.Error("a leaf has under 40 rows")
		}
	}
}

func TestColumnOrderAndSpellingAtOneSiteDoNotMatter(t *testing.T) {
	parties := deal(testParams(), 3, rowsFor(model.Binary, 600, 1), nil, 1)
	want := mustTrain(t, parties...).File
	lines := strings.Split(strings.Replace(parties[1].data, header, strings.ToUpper(header), 1), "\n")
	for i, line := range lines {
		cells := strings.Split(strings.ReplaceAll(line, ".", "\x00"), ",")
		slices.Reverse(cells)
		lines[i] = strings.ReplaceAll(strings.Join(cells, ";"), "\x00", ",")
	}
	parties[1].data = strings.Join(lines, "\r\n")
	parties[0].data = strings.Replace(parties[0].data, "age", " Age", 1)
	if !bytes.Equal(mustTrain(t, parties...).File, want) {
		t.Error("the model changed")
	}
}

func TestUnevenSitesGiveThePooledModel(t *testing.T) {
	rows := rowsFor(model.Binary, 400, 1)
	var oneClass, noAge, rest []string
	for _, row := range rows[1:] {
		switch cells := strings.Split(row, ","); {
		case cells[2] == "" && cells[4] != "":
			noAge = append(noAge, row)
		case cells[6] == "1":
			oneClass = append(oneClass, row)
		default:
			rest = append(rest, row)
		}
	}
	var parties []*party
	for _, share := range [][]string{nil, rows[:1], oneClass, noAge, rest} {
		parties = append(parties, &party{data: file(share), params: testParams()})
	}
	if !bytes.Equal(mustTrain(t, parties...).File, mustTrain(t, &party{data: file(rows), params: testParams()}).File) {
		t.Error("the model differs from the pooled one")
	}
}

func TestEverySiteHasEveryClassesTrees(t *testing.T) {
	p := testParams()
	p.Rounds = 10
	parties := deal(p, 3, rowsFor(model.Multiclass, 600, 1), nil, 1)
	mustTrain(t, parties...)
	for _, party := range parties {
		loaded, err := model.Decode(party.result.File)
		if err != nil || len(loaded.Trees) != 30 || !reflect.DeepEqual(loaded, party.result.Model) {
			t.Fatalf("the model does not survive saving, or lacks trees: %v", err)
		}
	}
}

func TestAllPartiesStopAtThePooledBestRound(t *testing.T) {
	testenv.Slow(t)
	p := testParams()
	p.Rounds, p.EarlyStopping, p.LearningRate = 200, 4, 0.1
	rows, clean, noisy := rowsFor(model.Binary, 900, 1), rowsFor(model.Binary, 200, 2), rowsFor(model.Binary, 200, 3)
	for i, row := range noisy[:120] {
		noisy[i] = row[:len(row)-1] + fmt.Sprint(i%2)
	}
	best := func(valid []string) *result {
		return mustTrain(t, &party{data: file(rows), valid: file(valid), params: p})
	}
	early, late, pooled := best(noisy), best(clean), best(slices.Concat(clean, noisy))
	if early.Final.Rounds >= pooled.Final.Rounds || pooled.Final.Rounds >= late.Final.Rounds {
		t.Fatalf("the shards' best rounds are %d, %d and %d", early.Final.Rounds, pooled.Final.Rounds, late.Final.Rounds)
	}
	parties := deal(p, 3, rows, nil, 1)
	parties[0].valid, parties[1].valid, parties[2].valid = file(clean), file(noisy), file(nil)
	var losses []float64
	parties[2].options.progress = func(r boost.Report) { losses = append(losses, r.Valid.Loss()) }
	r := mustTrain(t, parties...)
	if !bytes.Equal(r.File, pooled.File) || len(losses) != len(r.Model.Trees)+4 || r.Final.Valid.Loss() != slices.Min(losses) {
		t.Errorf("kept %d trees with loss %v, after %v", len(r.Model.Trees), r.Final.Valid.Loss(), losses)
	}
}

func labelled(labels ...string) *party {
	p := &party{data: "x,y\n", params: defaults()}
	for i, label := range labels {
		p.data += fmt.Sprintf("%d,%s\n", i, label)
	}
	p.params.Label, p.params.Rounds = "y", 1
	return p
}

func TestTheObjectiveIsInferredFromAllPartiesLabels(t *testing.T) {
	for want, parties := range map[string][]*party{
		"binary [0 1]":            {labelled("FALSE", "0.0"), labelled("1", "0")},
		"binary [-1 1]":           {labelled("1"), labelled("-1", "1")},
		"binary [ill well]":       {labelled("Well", "ill"), labelled(), labelled("well")},
		"multiclass [1 2 10]":     {labelled("1", "2"), labelled("10", "1")},
		"multiclass [ill no yes]": {labelled("yes", "no"), labelled("ill", "no")},
		"regression []":           {labelled("0", "1"), labelled("0.5")},
	} {
		if m := mustTrain(t, parties...).Model; fmt.Sprint(m.Objective, " ", m.Classes) != want {
			t.Errorf("got %s %v, want %s", m.Objective, m.Classes, want)
		}
	}
}

func TestLabelsThatMakeNoSenseAreRefused(t *testing.T) {
	with := func(p *party, change func(*party)) []*party { change(p); return []*party{p} }
	mustRefuse(t, []*party{labelled("yes", "no"), labelled("1")}, "words and others' are numbers")
	mustRefuse(t, []*party{labelled("yes", "no"), labelled("Yes.")}, "look like one class")
	mustRefuse(t, []*party{labelled("1"), labelled("1")}, "nothing to learn")
	mustRefuse(t, []*party{labelled(), labelled()}, "no rows")
	mustRefuse(t, []*party{labelled("0", "1"), labelled("1", "NA")}, "line 3", "no label")
	mustRefuse(t, []*party{labelled("1.5", "2..5")}, "line 3", "word among numbers")
	mustRefuse(t, with(labelled("a", "b"), func(p *party) { p.params.PositiveClass = "c" }), "--positive-class")
	mustRefuse(t, with(labelled("a", "b", "c"), func(p *party) { p.params.Objective = model.Binary }), "two classes")
	mustRefuse(t, with(labelled("a", "b"), func(p *party) { p.valid = "x,y\n1,c" }), "line 2", "no training row")
	mustRefuse(t, with(labelled("a", "b"), func(p *party) { p.params.EarlyStopping = 3 }), "--valid")
	mustRefuse(t, with(labelled(), func(p *party) {
		p.data, p.valid, p.params.Weight, p.params.EarlyStopping = "x,w,y\n1,1,a\n2,1,b", "x,w,y\n1,0,a", "w", 3
	}), "--early-stopping", "weight 0")
}

func TestPartiesThatDifferAreAllToldWhoAndHow(t *testing.T) {
	fresh := func() []*party { return deal(testParams(), 3, rowsFor(model.Binary, 50, 1), nil, 1) }
	parties := fresh()
	parties[2].params.MaxDepth = 3
	parties[1].data = strings.Replace(parties[1].data, "age", "years", 1)
	mustRefuse(t, parties, `--max-depth is "4" at rank 0, rank 1; "3" at rank 2`, `rank 1 lacks "age", but has "years"; it can --rename`)

	parties = fresh()
	parties[0].params.Categorical = []string{"ward", "Age"}
	mustRefuse(t, parties, `--categorical is "age,ward" at rank 0`)

	parties = []*party{labelled("0", "1"), labelled("0", "1")}
	parties[1].data = strings.Replace(parties[1].data, "x", "z", 1)
	mustRefuse(t, parties, "vertical splits", "not supported")
}

func TestAHelloFromAnotherReleaseOrProgramIsRefusedByName(t *testing.T) {
	type hello struct {
		Version  int
		Flags    map[string]string
		Features []string
	}
	flags := func(more map[string]string) map[string]string {
		maps.Copy(more, labelled().params.Values())
		more["checkpoint"] = "false"
		return more
	}
	for want, says := range map[string]any{
		`protocol is "1" at rank 0; "5" at rank 1`: hello{Version: 1},
		"rank 0 is not running this version":       []int{1},
		`rank 0 has "alpha" among its flags`:       hello{Version: 5, Flags: flags(map[string]string{"alpha": "1"}), Features: []string{"x"}},
		`rank 0 names the feature "X" twice`:       hello{Version: 5, Flags: flags(map[string]string{}), Features: []string{"x", "X"}},
	} {
		honest := labelled("0", "1")
		run(t, &party{says: says}, honest)
		if !strings.Contains(fmt.Sprint(honest.err), want) {
			t.Errorf("got %v, want %q in it", honest.err, want)
		}
	}
}

func TestOnePartysBadFileEndsTheJobAndShowsNoCell(t *testing.T) {
	for _, data := range []string{file([]string{"1,SECRET,3,4,a,1,0"}), "1,SECRET,3,4,a,1,0\n"} {
		parties := deal(testParams(), 3, rowsFor(model.Binary, 50, 1), nil, 1)
		parties[2].data = data
		mustRefuse(t, parties, "data-2")
		for _, p := range parties[:2] {
			if message := p.err.Error(); !strings.Contains(message, "rank 2") || strings.Contains(message, "SECRET") {
				t.Error(message)
			}
		}
	}
}

func TestTooManyCategoriesAreRefusedBeforeTheyAreShown(t *testing.T) {
	wards := func(from, to int) *party {
		var rows []string
		for i := from; i < to; i++ {
			rows = append(rows, fmt.Sprintf("1,2,3,4,ward %d,1,%d", i, i%2))
		}
		return &party{data: file(rows), params: testParams()}
	}
	mustTrain(t, wards(0, 200), wards(100, 255))
	mustRefuse(t, []*party{wards(0, 200), wards(100, 256)}, `"ward" has more than the 255 categories`)
	mustRefuse(t, []*party{wards(0, 1), wards(0, 256)}, `"ward"`, "255 categories allowed")
}

func TestExtremeLabelsAndWeightsStayFinite(t *testing.T) {
	for _, objective := range objectives {
		p := testParams()
		p.Weight, p.Objective, p.Lambda, p.MinChildWeight, p.LearningRate, p.Rounds = "w", objective, 0, 0, 1, 30
		rows := rowsFor(objective, 200, 1)
		for i, weight := range []string{"1e20", "1e-38"} {
			cells := strings.Split(rows[i], ",")
			cells[5] = weight
			if objective == model.Regression {
				cells[6] = "-1e30"
			}
			rows[i] = strings.Join(cells, ",")
		}
		if _, err := model.Decode(mustTrain(t, deal(p, 2, rows, nil, 1)...).File); err != nil {
			t.Error(objective, err)
		}
	}
}

func TestARoundTakesOneCallALevelAndUnder8BytesABin(t *testing.T) {
	p := testParams()
	rows := rowsFor(model.Multiclass, 6000, 1)
	r := mustTrain(t, deal(p, 3, rows, rowsFor(model.Multiclass, 100, 2), 1)...)
	const bins = 3*256 + 71 + 8 + 10 // at most
	sent, nodes := r.traffic[aggregate.Histograms], p.Rounds*3<<(p.MaxDepth-1)
	if sent.Calls != p.Rounds*p.MaxDepth || sent.Bytes > int64(8*bins*nodes) {
		t.Errorf("%d calls and %d bytes for %d histograms", sent.Calls, sent.Bytes, nodes)
	}
}
