package report

import (
	"cmp"
	"fmt"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// draw makes each figure for which the run has the data.
func (p *page) draw() error {
	var d drawing
	if p.Search != nil {
		p.Curves = d.learningCurves(p.Search.Curve, "The best candidate's mean loss over the folds, after each round.")
	} else if p.Trained != nil {
		caption := "The loss over all parties' rows, after each round."
		if len(p.Trained.Curve) < p.Trained.Resumed+p.Trained.RoundsRun {
			caption += fmt.Sprintf(" The first %d rounds came from a checkpoint that lacks their losses.", p.Trained.Resumed)
		}
		p.Curves = d.learningCurves(p.Trained.Curve, caption)
	}
	if p.Assessment != nil {
		p.Figures = slices.Concat(d.roc(p.Assessment, p.Model), d.calibration(p.Assessment, p.Model))
	}
	if p.Trained != nil {
		p.Importance = d.importance(p.Trained.Model)
	} else if p.Search != nil {
		p.Importance = d.importance(p.Search.Trees)
	}
	return d.err
}

func (d *drawing) learningCurves(curve []boost.Report, caption string) []figure {
	const mostPoints = 500
	var train, valid []assess.Point
	var loss string
	for i, r := range curve {
		if i%(len(curve)/mostPoints+1) != 0 && i != len(curve)-1 {
			continue
		}
		if r.Train.Values != nil {
			loss = name(r.Train.Values[0].Metric)
			train = append(train, assess.Point{X: float64(r.Rounds), Y: r.Train.Loss()})
		}
		if r.Valid.Values != nil {
			valid = append(valid, assess.Point{X: float64(r.Rounds), Y: r.Valid.Loss()})
		}
	}
	if train == nil {
		return nil
	}
	chart := newChart("round", loss)
	chart.Legend.Top = true
	d.addLine(chart, "held-out rows", valid, 0, len(valid) == 1)
	d.addLine(chart, "training rows", train, 1, len(train) == 1)
	return []figure{d.finish(chart, wide, square*0.8, caption)}
}

// addCurves draws the pooled curve and this party's, or for several classes, the pooled curve of each of the first few.
func (d *drawing) addCurves(chart *plot.Plot, a *assess.Assessment, m *model.Model, marks bool, curves func(*assess.Performance) [][]assess.Point) bool {
	pooled := curves(&a.Pooled)
	if len(pooled) > 1 {
		for k, curve := range pooled[:min(len(pooled), len(colours))] {
			d.addLine(chart, m.Classes[k], curve, k, marks)
		}
	} else if len(pooled) == 1 {
		d.addLine(chart, "all parties", pooled[0], 0, marks)
		if a.Own != nil && curves(a.Own) != nil {
			d.addLine(chart, "this party", curves(a.Own)[0], 1, marks)
		}
	}
	return slices.ContainsFunc(pooled, func(curve []assess.Point) bool { return curve != nil })
}

func classesNote(m *model.Model) string {
	switch {
	case m.Outputs() == 1:
		return ""
	case m.Outputs() > len(colours):
		return fmt.Sprintf(" Each of the first %d classes is set against the rest.", len(colours))
	}
	return " Each class is set against the rest."
}

func (d *drawing) roc(a *assess.Assessment, m *model.Model) []figure {
	chart := newChart("false positive rate", "true positive rate")
	if !d.addCurves(chart, a, m, false, func(p *assess.Performance) [][]assess.Point { return p.ROC }) {
		return nil
	}
	d.addDiagonal(chart, 0, 1)
	return []figure{d.finish(chart, square, square, "The ROC curve. The diagonal is chance."+classesNote(m))}
}

func (d *drawing) calibration(a *assess.Assessment, m *model.Model) []figure {
	chart := newChart("mean prediction", "mean label")
	switch {
	case m.Classes != nil:
		chart = newChart("predicted probability", "observed share")
	case m.Objective == model.Cox:
		chart = newChart("expected events for each row", "observed events for each row")
	}
	if !d.addCurves(chart, a, m, true, func(p *assess.Performance) [][]assess.Point { return p.Calibration }) {
		return nil
	}
	least, most := min(chart.X.Min, chart.Y.Min), max(chart.X.Max, chart.Y.Max)
	if m.Classes != nil {
		least, most = 0, 1
	}
	d.addDiagonal(chart, least, most)
	caption := "Calibration, for up to ten groups of rows in the order of their predictions. On the diagonal, predictions are right on average."
	return []figure{d.finish(chart, square, square, caption+classesNote(m))}
}

func (d *drawing) importance(m *model.Model) []figure {
	const most = 15
	shares := m.Importance()
	used := Ranked(shares)
	if used == nil {
		return nil
	}
	caption := "Each feature's share of the gain of all splits. It shows what the model relies on, not what causes the outcome."
	if len(used) > most {
		caption += fmt.Sprintf(" Another %d features have less.", len(used)-most)
	}
	var values plotter.Values
	var names []string
	for _, f := range slices.Backward(used[:min(len(used), most)]) {
		values = append(values, 100*shares[f])
		names = append(names, label(m.Features[f].Name))
	}
	const barHeight = 16
	chart := newChart("share of gain, %", "")
	d.addBars(chart, names, values, barHeight*0.7)
	return []figure{d.finish(chart, wide, vg.Length(50+barHeight*len(names)), caption)}
}

// Ranked returns the features that have a share, the largest first.
func Ranked(shares []float64) (used []int) {
	for f, share := range shares {
		if share > 0 {
			used = append(used, f)
		}
	}
	slices.SortStableFunc(used, func(a, b int) int { return cmp.Compare(shares[b], shares[a]) })
	return used
}
