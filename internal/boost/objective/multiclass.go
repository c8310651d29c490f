package objective

import (
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// multiclass is the softmax loss, with one output for each class.
type multiclass struct{ classifier }

func (multiclass) Base(sums []exactmath.Sum) (score float32, margins []float32, ok bool) {
	total := 0.0
	for i := range sums {
		total += sums[i].Value()
	}
	if total == 0 {
		return 0, nil, false
	}
	for i := range sums {
		margins = append(margins, float32(exactmath.Log(sums[i].Value()/total+minShare)))
	}
	return 0, margins, true
}

func (multiclass) Rank(scores []float64, b *block.State, row int) int {
	model.Softmax(scores, b.Margins, row)
	return int(b.Labels[row])
}

func (multiclass) run(p *Pass, b *block.State) {
	probabilities := make([]float64, len(b.Margins))
	for row, label := range b.Labels {
		w, y := b.Weight(row), int(label)
		best, logSum := model.Softmax(probabilities, b.Margins, row)
		weight := exactmath.Quantise(w, p.weightFactor)
		p.Weight += weight
		p.Correct += weight & -int64(exactmath.Bit(best == y))
		p.Loss.Add(w * (logSum - float64(b.Margins[y][row])))
		for k, q := range probabilities {
			positive := exactmath.Bit(k == y)
			if p.Scores != nil {
				p.AddScore(k, exactmath.Log((q+minHessian)/(1-q+minHessian)), positive, weight)
			}
			if b.Gradients != nil && w > 0 {
				p.gradient(&b.Gradients[k][row], w*(q-float64(positive)), w*max(2*q*(1-q), minHessian))
			}
		}
	}
}
