package private

import (
	"context"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

const (
	// Rounds is the number of times that a private model is improved.
	Rounds = 30

	// The rounds share what these leave of the budget.
	classParts = wholeBudget / 50
	binParts   = wholeBudget / 25 // spent four times over
	// Nothing shows that the validation rows are other people's than the training rows, so both draw on one budget.
	validationParts = wholeBudget / 5
)

// A fitting is one run of a [Training].
type fitting struct {
	*Training
	counter

	// These follow from released values.
	rows           float64
	features       []*column
	outputs        []*additive
	centre, spread float64 // a quantity is predicted in units of its spread about its centre

	bins [][]uint8 // by feature and row
}

func (t *Training) roundQuery() query {
	parts := wholeBudget - classParts
	if t.model.Objective == model.Regression || slices.ContainsFunc(t.model.Features, func(f model.Feature) bool { return !f.Categorical }) {
		parts -= 4 * binParts
	}
	if t.validates {
		parts -= validationParts
	}
	return query{what: aggregate.Histograms, sensitivity: rowSensitivity * float64(len(t.model.Features)), parts: parts / Rounds}
}

// prepare finds the base and the bins.
func (f *fitting) prepare(ctx context.Context) error {
	classes, err := f.countClasses(ctx)
	if err != nil {
		return err
	}
	f.rows = min(total(classes), frame.MaxRows)
	for _, feature := range f.model.Features {
		f.features = append(f.features, newColumn(feature, f.params.Schema))
	}
	if err := f.findBins(ctx); err != nil {
		return err
	}
	f.bins = make([][]uint8, len(f.features))
	parallel.For(f.threads, len(f.bins), func(_, i int) { f.bins[i] = f.features[i].cells(f.frame) })
	for k := range f.model.Outputs() {
		base := exactmath.Log(classes[k] / total(classes)) // 0 for a quantity
		if f.model.Objective == model.Binary {
			base = exactmath.Log(classes[1] / classes[0])
		}
		f.outputs = append(f.outputs, newAdditive(f.features, base))
	}
	return nil
}

// countClasses returns no count under the noise's deviation. A quantity has one class.
func (f *fitting) countClasses(ctx context.Context) ([]float64, error) {
	by := ungrouped
	if f.model.Objective != model.Regression {
		by = groups{len(f.model.Classes), make([]uint8, f.frame.Rows)}
		for row, class := range f.train.labels {
			by.of[row] = uint8(class)
		}
	}
	counts, err := f.countRows(ctx, by, classParts)
	for k, count := range counts {
		counts[k] = max(count, f.deviation(countsQuery(1, classParts)))
	}
	return counts, err
}

// findBins finds the numeric features' bins, and a quantity's scale.
func (f *fitting) findBins(ctx context.Context) error {
	columns, label := numeric(f.features), newColumn(model.Feature{Name: f.params.Label}, f.params.Schema)
	if f.model.Objective == model.Regression {
		columns = append(columns, label)
	}
	if columns == nil {
		return nil
	}
	bins := cellsFor(f.rows, f.deviation(f.roundQuery())/math.Sqrt(Rounds))
	if err := f.findCells(ctx, columns, bins, f.rows, binParts); err != nil {
		return err
	}
	released, err := f.countCells(ctx, columns, ungrouped, binParts)
	if err != nil {
		return err
	}
	for i, c := range columns {
		h := c.totalling(released[i], f.rows)
		c.histogram = h.merged(f.rows / float64(4*bins))
		if c == label {
			// For a normal label this is the interquartile range, but unlike that it is not 0 if most labels are.
			const deviations, least = 1.35, 1e-30
			mean, deviation := h.moments(h.limits(f.deviation(countsQuery(len(columns), binParts))))
			f.centre, f.spread = mean, max(deviations*deviation, least)
		}
	}
	return nil
}

func (f *fitting) boost(ctx context.Context, progress func(round int)) error {
	q, width := f.roundQuery(), 2*len(f.outputs)
	r := roundInfo{deviation: f.deviation(q), hessianScale: 1 / hessianWeight}
	if f.model.Objective == model.Regression {
		r.hessianScale /= maxHessian
	}
	byRow := make([]int32, f.frame.Rows*width)
	for r.number = 1; r.number <= Rounds; r.number++ {
		f.setGradients(byRow)
		released, err := f.release(ctx, q, f.sumByBin(byRow))
		if err != nil {
			return err
		}
		sums := split(released, f.features, width)
		for k, output := range f.outputs {
			output.update(r, func(feature, bin int) (float64, float64) {
				return sums[feature][bin*width+k], sums[feature][bin*width+width/2+k]
			})
		}
		if progress != nil {
			progress(r.number)
		}
	}
	return nil
}

var losses = map[model.Objective]loss{model.Binary: logistic, model.Multiclass: softmax, model.Regression: huber}

// setGradients gives each row its outputs' gradients, and then their hessians, within rowSensitivity.
func (f *fitting) setGradients(byRow []int32) {
	n, loss := len(f.outputs), losses[f.model.Objective]
	parallel.For(f.threads, (f.frame.Rows+frame.ChunkRows-1)/frame.ChunkRows, func(_, chunk int) {
		first := chunk * frame.ChunkRows
		end := min(first+frame.ChunkRows, f.frame.Rows)
		margins, gradients, hessians := f.margins(first, end), make([]float64, n), make([]float64, n)
		for row := first; row < end; row++ {
			loss(gradients, hessians, margins[(row-first)*n:][:n], (float64(f.train.labels[row])-f.centre)/f.spread)
			for k := range hessians {
				hessians[k] *= hessianWeight
			}
			quantise(byRow[2*row*n:][:n], gradients, 1)
			quantise(byRow[(2*row+1)*n:][:n], hessians, maxHessian*hessianWeight)
		}
	})
}

// margins returns those of some rows, by row and output.
func (f *fitting) margins(first, end int) []float64 {
	n := len(f.outputs)
	margins := make([]float64, (end-first)*n)
	for k, output := range f.outputs {
		for i := range end - first {
			margins[i*n+k] = output.base.value
		}
		for feature, s := range output.shapes {
			for i, bin := range f.bins[feature][first:end] {
				margins[i*n+k] += s.terms[bin].value
			}
		}
	}
	return margins
}

// sumByBin adds each row's values to one bin of each feature.
func (f *fitting) sumByBin(byRow []int32) []int64 {
	width := 2 * len(f.outputs)
	all := make([]int64, cellsOf(f.features)*width)
	sums := split(all, f.features, width)
	parallel.For(f.threads, len(sums), func(_, feature int) {
		for row, bin := range f.bins[feature] {
			sum := sums[feature][int(bin)*width:][:width]
			for i, v := range byRow[row*width:][:width] {
				sum[i] += int64(v)
			}
		}
	})
	return all
}
