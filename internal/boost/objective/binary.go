package objective

import (
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// binary is the logistic loss.
type binary struct{ classifier }

func (binary) Base(sums []exactmath.Sum) (float32, []float32, bool) {
	total := sums[0].Value() + sums[1].Value()
	if total == 0 {
		return 0, nil, false
	}
	m := model.Model{Objective: model.Binary, Base: float32(min(max(sums[1].Value()/total, minShare), 1-minShare))}
	return m.Base, []float32{m.BaseMargin()}, true
}

func (binary) Rank(scores []float64, b *block.State, row int) int {
	scores[0] = float64(b.Margins[0][row])
	return int(b.Labels[row]) - 1
}

func (binary) run(p *Pass, b *block.State) {
	// Short loops keep several rows' exponentials in flight at once; one long loop would wait for each.
	var odds, losses [256]float64
	for start := 0; start < b.Rows; start += len(odds) {
		margins := b.Margins[0][start:min(start+len(odds), b.Rows)]
		labels := b.Labels[start:][:len(margins)]
		for i, margin := range margins {
			odds[i] = exactmath.Exp(float64(margin * (1 - labels[i] - labels[i]))) // against the true class
		}
		for i := range margins {
			losses[i] = exactmath.Log(1 + odds[i])
		}
		for i, margin := range margins {
			w, y := b.Weight(start+i), int(labels[i])
			weight := exactmath.Quantise(w, p.weightFactor)
			p.Weight += weight
			p.Correct += weight & -int64(exactmath.Bit(margin > 0)^y^1)
			p.Loss.Add(w * losses[i])
			if p.Scores != nil {
				p.AddScore(0, float64(margin), y, weight)
			}
			if b.Gradients != nil && w > 0 {
				right := 1 / (1 + odds[i])
				wrong := odds[i] * right
				h := wrong * right
				if h < minHessian {
					h = minHessian
				}
				p.gradient(&b.Gradients[0][start+i], w*wrong*float64(1-2*y), w*h)
			}
		}
	}
}
