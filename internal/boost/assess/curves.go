package assess

import (
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/metric"
)

func (t *table) performance(report metric.Report) Performance {
	p := Performance{Report: report}
	for output := range t.cells {
		p.Calibration = append(p.Calibration, t.calibration(output))
		if t.classifies() {
			p.ROC = append(p.ROC, roc(t.ranks[output]))
		}
	}
	return p
}

// roc returns nil unless both classes have rows.
func roc(cells []int64) []Point {
	curve := []Point{{}}
	var passed Point
	for i := len(cells) - 2; i >= 0; i -= 2 {
		passed.X += float64(cells[i])
		passed.Y += float64(cells[i+1])
		curve = append(curve, passed)
	}
	if passed.X == 0 || passed.Y == 0 {
		return nil
	}
	for i, p := range curve {
		curve[i] = Point{p.X / passed.X, p.Y / passed.Y}
	}
	return curve
}

// calibration has a point for each tenth of the rows, in the order of their scores.
func (t *table) calibration(output int) (curve []Point) {
	cells := t.cells[output]
	var rows []int64
	var predicted []float64
	for i := range cells {
		rows = append(rows, cells[i].rows)
		predicted = append(predicted, cells[i].predicted.Value())
	}
	if t.times != nil {
		predicted = t.expectedEvents()
	}
	groupOf := runs(rows, max(t.rows/10, 2*leastRows))
	sums, weights := make([]Point, slices.Max(groupOf)+1), make([]float64, slices.Max(groupOf)+1)
	for i, group := range groupOf {
		sums[group].X += predicted[i]
		sums[group].Y += cells[i].observed.Value()
		weights[group] += cells[i].weight.Value()
	}
	for group, weight := range weights {
		if weight > 0 {
			curve = append(curve, Point{sums[group].X / weight, sums[group].Y / weight})
		}
	}
	return curve
}

// expectedEvents shares each time's events among the ranges of score, by their risk then. Those
// who leave during a range of time count for half of it.
func (t *table) expectedEvents() []float64 {
	count := t.scores[0].count
	expected, later, risks := make([]float64, count), make([]float64, count), make([]float64, count)
	for time, leaving := range slices.Backward(t.ranks) {
		var events, total float64
		for i := range risks {
			gone := t.risks[time][i].Value()
			risks[i] = later[i] + gone/2
			later[i] += gone
			total += risks[i]
			events += float64(leaving[2*i+1])
		}
		for i, risk := range risks {
			if total > 0 {
				expected[i] += events * t.Set.Weights.Unit() * risk / total
			}
		}
	}
	return expected
}
