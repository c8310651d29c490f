package training

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func from(initial []byte, parties []*party) []*party {
	for _, p := range parties {
		p.initial = string(initial)
	}
	return parties
}

func keptIn(folder string, parties []*party) []*party {
	for _, p := range parties {
		p.options.checkpoint = folder
	}
	return parties
}

func TestRaisingTheRoundsContinuesACheckpoint(t *testing.T) {
	testenv.Slow(t)
	for _, o := range model.Objectives {
		initial := mustTrain(t, studyOf(o, 1, 1, func(p *params.Params) { p.Rounds = 1 })...).File
		job := func(rounds int) []*party {
			return from(initial, studyOf(o, 2, 1, func(p *params.Params) { p.Rounds, p.Subsample = rounds, 0.9 }))
		}
		folder := t.TempDir()
		mustTrain(t, keptIn(folder, job(3))...)
		got := mustTrain(t, keptIn(folder, job(6))...)
		if got.resumed != 3 || !bytes.Equal(got.File, mustTrain(t, job(6)...).File) {
			t.Errorf("%s: resumed from round %d to another model", o, got.resumed)
		}
		mustRefuse(t, keptIn(folder, job(5)), "--rounds ")
		mustRefuse(t, keptIn(folder, from(got.File, job(6))), "--init-model ")
	}
}

func TestContinuingOnTheSameRowsIsLikeOneLongRun(t *testing.T) {
	testenv.Slow(t)
	for _, o := range model.Objectives {
		first := mustTrain(t, studyOf(o, 1, 1, unchanged)...)
		// The initial model says what the rows mean.
		bare := func(p *params.Params) { p.Objective, p.Exposure, p.Event, p.Categorical = "", "", "", nil }
		got := mustTrain(t, from(first.File, studyOf(o, 3, 2, bare))...)
		want := mustTrain(t, studyOf(o, 1, 1, func(p *params.Params) { p.Rounds *= 2 })...)
		a, b := got.Final.Train.Loss(), want.Final.Train.Loss()
		if len(got.Model.Trees) != len(want.Model.Trees) || math.Abs(a/b-1) > 0.01 {
			t.Errorf("%s: %d trees lose %g, and in one run %d lose %g", o, len(got.Model.Trees), a, len(want.Model.Trees), b)
		}
	}
}

func TestNewCategoriesClassesAndBinsLeaveTheInitialTreesAsTheyWere(t *testing.T) {
	first := mustTrain(t, deal(testParams(), 1, rowsFor(model.Multiclass, 500, 1), nil, 1)...)
	rows := respelt(wardColumn, "ward 2", "a new ward", "ward 5", "Ward 6")(rowsFor(model.Multiclass, 400, 2))
	rows = respelt(labelColumn, "low", "grave")(rows)
	p := testParams()
	p.MaxBins = 8
	parties := from(first.File, deal(p, 3, rows, nil, 1))
	r := mustTrain(t, parties...)
	if !bytes.Equal(r.File, mustTrain(t, from(first.File, deal(p, 1, rows, nil, 2))...).File) {
		t.Error("one party gets another model than three")
	}
	m := *r.Model
	if !slices.Equal(m.Classes, []string{"grave", "high", "low", "middle"}) || len(m.Features[wardColumn].Categories) != 8 ||
		!strings.Contains(parties[0].warnings, `lacks the classes "grave"`) || r.Final.Train.Values[1].Value < 0.7 {
		t.Fatalf("the classes are %q, the features %v and the metrics %v", m.Classes, m.Features, r.Final.Train.Values)
	}
	m.Trees = m.Trees[:5*4]
	f := probes(&m, "a", 20)
	if !slices.EqualFunc(marginsOf(t, &m, f)[1:], marginsOf(t, first.Model, f), slices.Equal) {
		t.Error("the initial rounds predict otherwise than they did")
	}
}

func TestAnInitialModelThatDoesNotFitIsRefused(t *testing.T) {
	first := mustTrain(t, studyOf(model.Binary, 1, 1, unchanged)...).File
	other := mustTrain(t, studyOf(model.Binary, 1, 1, func(p *params.Params) { p.Lambda = 2 })...).File
	each := func(change func(*party)) func([]*party) {
		return func(parties []*party) {
			for _, p := range parties {
				change(p)
			}
		}
	}
	for want, change := range map[string]func([]*party){
		`--init-model is "`:             func(parties []*party) { parties[1].initial = string(other) },
		"not given at rank 1":           func(parties []*party) { parties[1].initial = "" },
		"cannot read --init-model":      func(parties []*party) { parties[1].initial = "{}" },
		"is a binary model":             each(func(p *party) { p.params.Objective = model.Regression }),
		"trained without --monotone":    each(func(p *party) { p.params.Monotone = []string{"age=1"} }),
		"is no feature of --init-model": each(func(p *party) { p.params.Weight = "" }),
		"holds categories here":         each(func(p *party) { p.params.Categorical = []string{"age"} }),
		"has the two classes":           each(func(p *party) { p.data, p.valid = strings.ReplaceAll(p.data+"\n", ",0\n", ",2\n"), "" }),
	} {
		parties := from(first, studyOf(model.Binary, 2, 1, unchanged))
		change(parties)
		mustRefuse(t, parties, want)
	}
}
