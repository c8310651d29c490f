package assess_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/testkit/sites"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// train has only the last party ask for a report.
func train(t *testing.T, objective model.Objective, valid *frame.Frame, parties int) []*job.Result {
	t.Helper()
	p := sites.Params(objective)
	p.Rounds, p.LearningRate, p.MaxDepth = 20, 0.3, 2
	rows, held := sites.Split(sites.Patients(objective, 2000, 1), parties), sites.Split(valid, parties)
	results, errs := sites.Run(parties, func(ctx context.Context, agg *aggregate.Aggregator) (*job.Result, error) {
		data, err := boost.NewData(rows[agg.Rank()], p)
		if err == nil {
			err = data.SetValid(held[agg.Rank()], p)
		}
		if err != nil {
			return nil, err
		}
		return job.Train(ctx, agg, data, p, job.Options{Report: agg.Rank() == parties-1, AllowReport: true})
	})
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return results
}

// exact measures a model on rows that are all at hand.
func exact(t *testing.T, m *model.Model, rows *frame.Frame) metric.Report {
	t.Helper()
	margins, err := boost.Margins(t.Context(), m, rows, 1)
	if err != nil {
		t.Fatal(err)
	}
	report, err := boost.Evaluate(m, rows, sites.Params(m.Objective), margins)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestUnlikeSitesGiveThePooledRowsAssessmentAndEachItsOwn(t *testing.T) {
	testenv.Slow(t)
	for _, objective := range model.Objectives {
		valid := sites.Patients(objective, 2000, 2)
		alone, together := train(t, objective, valid, 1)[0], train(t, objective, valid, 4)
		for rank, held := range sites.Split(valid, 4) {
			a := together[rank].Assessment
			if !reflect.DeepEqual(a.Pooled, alone.Assessment.Pooled) || !reflect.DeepEqual(a.Intervals, alone.Assessment.Intervals) {
				t.Errorf("%s: rank %d differs from one party with all rows", objective, rank)
			}
			if (a.Own == nil) != (held.Rows == 0) {
				t.Fatalf("%s: rank %d has %d rows, and %v", objective, rank, held.Rows, a.Own)
			}
			if a.Own == nil {
				continue
			}
			for i, want := range exact(t, alone.Trained.Model, held).Values {
				if got := a.Own.Values[i].Value; math.Abs(got-want.Value) > 0.003 {
					t.Errorf("%s: rank %d has the %s %v, want %v", objective, rank, want.Key, got, want.Value)
				}
			}
		}
		checkCurves(t, objective, alone.Assessment.Pooled)
	}
}

func checkCurves(t *testing.T, objective model.Objective, p assess.Performance) {
	t.Helper()
	for _, curve := range p.Calibration {
		spread := curve[len(curve)-1].Y - curve[0].Y
		for _, point := range curve {
			// So few rounds do not fit a log link well.
			if math.Abs(point.X-point.Y) > 0.17*spread && !objective.LogLink() || len(curve) < 7 {
				t.Errorf("%s: a well fitted model has the calibration %v", objective, curve)
				break
			}
		}
	}
	var area float64
	for _, curve := range p.ROC {
		for i, point := range curve[1:] {
			area += (point.X - curve[i].X) * (point.Y + curve[i].Y) / 2 / float64(len(p.ROC))
		}
	}
	if p.Calibration == nil || p.Has(metric.AUC) && math.Abs(area-p.Values[2].Value) > 0.002 {
		t.Errorf("%s: the area under the ROC curves is %v, beside %v", objective, area, p.Values)
	}
}

func TestIntervalsAreAsWideAsThoseOfABootstrapOfRows(t *testing.T) {
	testenv.Slow(t)
	const rows, draws = 1000, 200
	random := rand.New(rand.NewPCG(3, 3))
	for _, objective := range []model.Objective{model.Binary, model.Multiclass, model.Poisson, model.Cox} {
		valid := sites.Patients(objective, rows, 3)
		r := train(t, objective, valid, 1)[0]
		whole, squares := exact(t, r.Trained.Model, valid), map[*metric.Metric]float64{}
		for range draws {
			drawn := make([]int32, rows)
			for i := range drawn {
				drawn[i] = random.Int32N(rows)
			}
			for i, v := range exact(t, r.Trained.Model, valid.Select(drawn)).Values {
				gap := v.Value - whole.Values[i].Value
				squares[v.Metric] += gap * gap
			}
		}
		for _, v := range whole.Values {
			got, found := r.Assessment.Intervals[v.Metric]
			if v.Metric == metric.CoxLoss && !found {
				continue
			}
			ratio := (got.High - got.Low) / (2 * 1.96 * math.Sqrt(squares[v.Metric]/draws))
			if t.Logf("%s %s: %.2f", objective, v.Key, ratio); ratio < 0.8 || ratio > 1.25 || v.Value < got.Low || v.Value > got.High {
				t.Errorf("%s: the interval of the %s %v is %v, %.2f times as wide", objective, v.Key, v.Value, got, ratio)
			}
		}
	}
}

func TestTrueRatesAndRisksAreCalibratedAndHalfOfThemAreNot(t *testing.T) {
	testenv.Slow(t)
	const n = block.MaxRows
	random := rand.New(rand.NewPCG(5, 5))
	for _, objective := range []model.Objective{model.Poisson, model.Cox} {
		for _, factor := range []float32{1, 0.5} {
			s := &block.State{Block: &block.Block{Rows: n}, Margins: make([][]float32, 1)}
			for row := range uint64(n) {
				margin, followed := random.NormFloat64(), 0.5+2*random.Float64()
				first := random.ExpFloat64() * math.Exp(-margin)
				label, event := min(first, followed), float32(exactmath.Bit(first < followed))
				if objective == model.Poisson {
					label = 0
					for at := first; at < followed; at += random.ExpFloat64() * math.Exp(-margin) {
						label++
					}
				}
				s.Margins[0] = append(s.Margins[0], factor*float32(margin))
				s.Labels = append(s.Labels, float32(label))
				s.Events = append(s.Events, event)
				s.Exposures = append(s.Exposures, float32(followed))
				s.Hashes = append(s.Hashes, row)
			}
			scored := assess.Scored{Model: &model.Model{Objective: objective, Base: 1}, Set: &block.Set{Total: n}, States: []*block.State{s}}
			a, errs := sites.Run(1, func(ctx context.Context, agg *aggregate.Aggregator) (*assess.Assessment, error) {
				return assess.Assess(ctx, agg, scored)
			})
			if errs[0] != nil {
				t.Fatal(errs[0])
			}
			curve := a[0].Pooled.Calibration[0]
			off := slices.ContainsFunc(curve, func(p assess.Point) bool { return math.Abs(p.X-p.Y) > 0.04+0.05*p.Y })
			if off != (factor != 1) {
				t.Errorf("%s with margins times %v: %v", objective, factor, curve)
			}
		}
	}
}

func TestFiguresOfFewRowsAreLeftOut(t *testing.T) {
	if a := train(t, model.Binary, sites.Patients(model.Binary, 9, 4), 2)[1].Assessment; a != nil {
		t.Errorf("9 rows give %+v", a)
	}
	// The first party has 7 rows, which would follow from the second's own figures.
	for _, r := range train(t, model.Binary, sites.Patients(model.Binary, 30, 4), 2) {
		if a := r.Assessment; a.Intervals != nil || a.Own != nil {
			t.Errorf("30 rows give %+v", a)
		}
	}
}
