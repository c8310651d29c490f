package crossval_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/sites"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

type outcome struct {
	*job.Result
	calls int
}

// search takes groups from a column named patient, which it then leaves out.
func search(parts []*frame.Frame, p params.Params, plan func(rank int) crossval.Plan) ([]outcome, []error) {
	return sites.Run(len(parts), func(ctx context.Context, agg *aggregate.Aggregator) (o outcome, err error) {
		part, options := parts[agg.Rank()], job.Options{}
		f := &frame.Frame{Rows: part.Rows}
		for _, c := range part.Columns {
			if c.Name != "patient" {
				f.Add(c)
				continue
			}
			var ids []string
			for row := range part.Rows {
				ids = append(ids, c.Spell(c.At(row)))
			}
			options.Groups, _ = crossval.HashGroups(f, c.Name, ids)
		}
		data, err := boost.NewData(f, p)
		if err != nil {
			return o, err
		}
		o.Result, err = job.CrossValidate(ctx, agg, data, p, plan(agg.Rank()), true, options)
		for _, amount := range agg.Traffic() {
			o.calls += amount.Calls
		}
		return o, err
	})
}

func mustSearch(t *testing.T, parts []*frame.Frame, p params.Params, plan crossval.Plan) []outcome {
	t.Helper()
	outcomes, errs := search(parts, p, func(int) crossval.Plan { return plan })
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	for _, o := range outcomes {
		if text(o) != text(outcomes[0]) {
			t.Fatal("the parties' results differ")
		}
	}
	return outcomes
}

func text(o outcome) string {
	encoded, err := json.Marshal(o.Search)
	return fmt.Sprint(string(encoded), string(o.Trained.File), err)
}

func trainAlone(t *testing.T, train, valid *frame.Frame, p params.Params) *job.Trained {
	t.Helper()
	results, errs := sites.Run(1, func(ctx context.Context, agg *aggregate.Aggregator) (*job.Result, error) {
		data, err := boost.NewData(train, p)
		if err == nil && valid != nil {
			err = data.SetValid(valid, p)
		}
		if err != nil {
			return nil, err
		}
		return job.Train(ctx, agg, data, p, job.Options{})
	})
	if errs[0] != nil {
		t.Fatal(errs[0])
	}
	return results[0].Trained
}

func where(f *frame.Frame, keep func(row int) bool) *frame.Frame {
	var rows []int32
	for row := range f.Rows {
		if keep(row) {
			rows = append(rows, int32(row))
		}
	}
	return f.Select(rows)
}

func TestAFinalModelNeedsEveryPartysConsent(t *testing.T) {
	parts, p := sites.Split(sites.Patients(model.Binary, 100, 1), 2), sites.Params(model.Binary)
	_, errs := sites.Run(2, func(ctx context.Context, agg *aggregate.Aggregator) (*job.Result, error) {
		data, err := boost.NewData(parts[agg.Rank()], p)
		if err != nil {
			return nil, err
		}
		return job.CrossValidate(ctx, agg, data, p, crossval.Plan{Folds: 2}, agg.Rank() == 0, job.Options{})
	})
	for _, err := range errs {
		if !strings.Contains(fmt.Sprint(err), `model is "given" at rank 0; not given at rank 1`) {
			t.Error(err)
		}
	}
}

func TestFiguresAreTheSameFor1And3And5Parties(t *testing.T) {
	testenv.Slow(t)
	plan := crossval.Plan{Folds: 3, Grid: []string{"max-depth=1,3", "max_bins=8,16"}}
	for _, objective := range model.Objectives {
		rows, p := sites.Patients(objective, 400, 1), sites.Params(objective)
		p.Rounds, p.Subsample = 3, 0.8
		alone := mustSearch(t, sites.Split(rows, 1), p, plan)[0]
		for _, n := range []int{3, 5} {
			if text(mustSearch(t, sites.Split(rows, n), p, plan)[0]) != text(alone) {
				t.Errorf("%s: %d parties differ from one", objective, n)
			}
		}
		for _, c := range alone.Search.Candidates {
			if c.Mean.Loss() < alone.Search.Best.Mean.Loss() || c.Mean.Rows != 400 || len(alone.Search.Candidates) != 4 {
				t.Errorf("%s: %+v beside the best, %+v", objective, c, alone.Search.Best)
			}
		}
		if !bytes.Equal(alone.Trained.File, trainAlone(t, rows, nil, alone.Search.Best.Params).File) {
			t.Errorf("%s: the final model is not that of the best flags", objective)
		}
	}
}

func TestPipelinedFoldsStopEarlyAlikeOnAnySites(t *testing.T) {
	rows, p := sites.Patients(model.Binary, 300, 1), sites.Params(model.Binary)
	p.Pipeline, p.Rounds, p.EarlyStopping, p.LearningRate = true, 30, 2, 0.3
	plan := crossval.Plan{Folds: 2, Grid: []string{"max-depth=2,3"}}
	alone := mustSearch(t, sites.Split(rows, 1), p, plan)[0]
	if text(mustSearch(t, sites.Split(rows, 4), p, plan)[0]) != text(alone) || alone.Search.Best.Params.Rounds == 30 {
		t.Errorf("4 parties differ from one, or it kept %v", alone.Search.Best.Flags)
	}
}

func TestFoldsGiveWhatTrainingThemInTurnGives(t *testing.T) {
	rows, p := sites.Patients(model.Binary, 600, 2), sites.Params(model.Binary)
	// The weights tell the rows apart.
	weights := make([]float32, rows.Rows)
	for row := range weights {
		weights[row] = 1 + float32(row)/1024
	}
	rows.Add(frame.Numbers("w", weights))
	p.Weight = "w"
	r := mustSearch(t, sites.Split(rows, 1), p, crossval.Plan{Folds: 4, Grid: []string{"max-depth=1,2", "lambda=1,30"}})[0].Search
	for fold, held := range r.HeldOut {
		isHeld := func(row int) bool { return slices.Contains(held.Weights, weights[row]) }
		train, valid := where(rows, func(row int) bool { return !isHeld(row) }), where(rows, isHeld)
		for _, c := range r.Candidates {
			if got := trainAlone(t, train, valid, c.Params).Final.Valid; !reflect.DeepEqual(got, c.Folds[fold]) {
				t.Errorf("fold %d of %v: %v in turn, and %v at once", fold, c.Flags, got, c.Folds[fold])
			}
		}
	}
	if len(r.HeldOut) != 4 {
		t.Errorf("%d folds", len(r.HeldOut))
	}
}

func TestEachSiteIsHeldOutInTurn(t *testing.T) {
	rows, p := sites.Patients(model.Regression, 500, 3), sites.Params(model.Regression)
	parts := sites.Split(rows, 4)
	r := mustSearch(t, parts, p, crossval.Plan{Folds: 5, LeaveSiteOut: true})[0].Search
	from := 0
	for fold, site := range slices.Delete(parts, 1, 2) { // it has no rows
		others := where(rows, func(row int) bool { return row < from || row >= from+site.Rows })
		from += site.Rows
		if got := trainAlone(t, others, site, p).Final.Valid; !reflect.DeepEqual(got, r.Best.Folds[fold]) {
			t.Errorf("%s: %v in turn, and %v at once", r.Folds[fold], got, r.Best.Folds[fold])
		}
	}
}

func TestTheReportMeasuresAllHeldOutRowsThoughFoldsHaveOneClass(t *testing.T) {
	rows, p := sites.Patients(model.Binary, 600, 3), sites.Params(model.Binary)
	inClass := func(y float32) *frame.Frame {
		return where(rows, func(row int) bool { return row >= 100 && rows.Column("y").At(row) == y })
	}
	parts := []*frame.Frame{where(rows, func(row int) bool { return row < 100 }), inClass(0), inClass(1)}
	results, errs := sites.Run(3, func(ctx context.Context, agg *aggregate.Aggregator) (*job.Result, error) {
		data, err := boost.NewData(parts[agg.Rank()], p)
		if err != nil {
			return nil, err
		}
		return job.CrossValidate(ctx, agg, data, p, crossval.Plan{Folds: 5, LeaveSiteOut: true}, false, job.Options{Report: true})
	})
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	// Each large site is scored by a model that has mostly seen the other class.
	a := results[0].Assessment
	auc := a.Pooled.Values[2]
	if interval := a.Intervals[auc.Metric]; auc.Value > 0.2 || interval.Low > auc.Value || interval.High < auc.Value || interval.High > 0.3 {
		t.Errorf("%s is %v, in %v", auc.Key, auc.Value, interval)
	}
}

func TestModelsShareRoundTripsAsFarAsMemoryAllows(t *testing.T) {
	rows, p := sites.Patients(model.Binary, 400, 4), sites.Params(model.Binary)
	parts := sites.Split(rows, 2)
	one := mustSearch(t, parts, p, crossval.Plan{Folds: 2})[0]
	plan := crossval.Plan{Folds: 4, Grid: []string{"lambda=1,2,3"}}
	many := mustSearch(t, parts, p, plan)[0]
	crossval.SetFreeMemory(t, 0)
	inTurn := mustSearch(t, parts, p, plan)[0]
	if many.calls > one.calls*5/4 || inTurn.calls < 3*many.calls || text(inTurn) != text(many) {
		t.Errorf("2 models took %d calls, 12 took %d, and 12 without memory %d", one.calls, many.calls, inTurn.calls)
	}
}

func TestEarlyStoppingFollowsTheMeanLoss(t *testing.T) {
	rows, p := sites.Patients(model.Binary, 300, 5), sites.Params(model.Binary)
	p.Rounds, p.LearningRate = 40, 0.3
	plan := crossval.Plan{Folds: 3}
	curve := mustSearch(t, sites.Split(rows, 1), p, plan)[0].Search.Curve
	const patience = 2
	best := 0
	for round := 0; round < len(curve) && round <= best+patience; round++ {
		if curve[round].Valid.Loss() < curve[best].Valid.Loss() {
			best = round
		}
	}
	p.Rounds, p.EarlyStopping = 100_000, patience
	o := mustSearch(t, sites.Split(rows, 3), p, plan)[0]
	if best < 2*patience || len(o.Trained.Model.Trees) != best+1 || math.Abs(o.Search.Best.Mean.Loss()-curve[best].Valid.Loss()) > 1e-9 {
		t.Errorf("it kept %v with the loss %v, and the best round is %d", o.Search.Best.Flags, o.Search.Best.Mean.Loss(), best+1)
	}
}

func TestAPatientsRowsShareAFoldAcrossSites(t *testing.T) {
	rows, p := sites.Patients(model.Regression, 400, 6), sites.Params(model.Regression)
	patients := make([]float32, rows.Rows)
	for row := range patients {
		patients[row] = float32(1 + row%50)
	}
	rows.Add(frame.Numbers("patient", patients))
	rows.Add(frame.Numbers("w", patients))
	p.Weight = "w"
	foldOf := map[float32]int{}
	for _, o := range mustSearch(t, sites.Split(rows, 2), p, crossval.Plan{Folds: 3, Group: "patient"}) {
		if len(o.Search.HeldOut) != 3 {
			t.Fatalf("a party has rows in %d folds", len(o.Search.HeldOut))
		}
		for fold, held := range o.Search.HeldOut {
			for _, patient := range held.Weights {
				if other, seen := foldOf[patient]; seen && other != fold {
					t.Fatalf("patient %v is in folds %d and %d", patient, other, fold)
				}
				foldOf[patient] = fold
			}
		}
	}
}

func TestSpellingsOfAGroupAreOneAndLongIDsAreNot(t *testing.T) {
	keys, err := crossval.HashGroups(new(frame.Frame), "id", []string{"7", " 007", "7.0", "AB1", "ab1 ", "90071992547409931", "90071992547409932"})
	if err != nil || len(slices.Compact(keys)) != 4 {
		t.Errorf("%v, %v", keys, err)
	}
	if _, err := crossval.HashGroups(new(frame.Frame), "id", []string{"a", " "}); err == nil || !strings.Contains(err.Error(), "row 2") {
		t.Errorf("got %v", err)
	}
}

func TestAClassWithOneRowDoesNotStopItsFold(t *testing.T) {
	rows := sites.Patients(model.Multiclass, 200, 7)
	rows.Column("y").Chunks[0][0] = 9
	o := mustSearch(t, sites.Split(rows, 2), sites.Params(model.Multiclass), crossval.Plan{Folds: 2})[0]
	if len(o.Model.Classes) != 4 || math.IsInf(o.Search.Best.Mean.Loss(), 0) {
		t.Errorf("%v: %v", o.Model.Classes, o.Search.Best.Mean)
	}
}

func TestARareClassIsSpreadOverTheFolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		folds := rapid.IntRange(2, 5).Draw(t, "folds")
		cells := make([][]int64, 80)
		for i := range cells {
			cells[i] = []int64{int64(rapid.IntRange(5, 15).Draw(t, "common")), 0}
		}
		for _, cell := range rapid.SliceOfNDistinct(rapid.IntRange(0, 79), folds, 20, rapid.ID).Draw(t, "rare") {
			cells[cell][1] = 1
		}
		common, rare := make([]int64, folds), make([]int64, folds)
		for cell, fold := range crossval.Deal(cells, folds) {
			common[fold] += cells[cell][0]
			rare[fold] += cells[cell][1]
		}
		if slices.Max(rare)-slices.Min(rare) > 1 || slices.Max(common)-slices.Min(common) > 15 {
			t.Fatalf("the folds have %v and %v", common, rare)
		}
	})
}

func TestEveryPartyIsToldWhatCannotBeDone(t *testing.T) {
	rows := sites.Patients(model.Binary, 400, 8)
	coarse := &frame.Frame{Rows: rows.Rows}
	coarse.Add(rows.Column("ward"))
	coarse.Add(rows.Column("y"))
	grid := func(entries ...string) func(int) crossval.Plan {
		return func(int) crossval.Plan { return crossval.Plan{Folds: 5, Grid: entries} }
	}
	for want, c := range map[string]struct {
		rows *frame.Frame
		plan func(rank int) crossval.Plan
	}{
		`leave-site-out is "true" at rank 0`: {rows, func(rank int) crossval.Plan { return crossval.Plan{Folds: 5, LeaveSiteOut: rank == 0} }},
		`folds is "2" at rank 0`:             {rows, func(rank int) crossval.Plan { return crossval.Plan{Folds: 2 + rank} }},
		"with under 10 rows":                 {where(rows, func(row int) bool { return row%20 == 0 }), func(int) crossval.Plan { return crossval.Plan{Folds: 5, LeaveSiteOut: true} }},
		"only about 3 different":             {coarse, grid()},
		`no parameter "depth"`:               {rows, grid("depth=2")},
		"must be a whole number":             {rows, grid("max-depth=2.5")},
		"max-depth must be from 1 to 16":     {rows, grid("max-depth=2,99")},
		"does not hold a number":             {rows, grid("label=a,b")},
		"names lambda twice":                 {rows, grid("lambda=1", "lambda=2")},
		"write a decimal with a point":       {rows, grid("learning-rate=0,1,0,2")},
	} {
		_, errs := search(sites.Split(c.rows, 2), sites.Params(model.Binary), c.plan)
		for rank, err := range errs {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("rank %d: got %v, want %q", rank, err, want)
			}
		}
	}
}
