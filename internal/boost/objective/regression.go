package objective

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// regression is the squared error.
type regression struct{}

func (regression) Metrics() []*metric.Metric { return []*metric.Metric{metric.RMSE} }

func (regression) MaxStep() float64 { return math.Inf(1) }

// BaseSums gives the weights, and the weighted labels.
func (regression) BaseSums(rows *block.Set, _ int) []exactmath.Sum {
	sums := make([]exactmath.Sum, 2)
	for _, b := range rows.Blocks {
		for row, y := range b.Labels {
			w := b.Weight(row)
			sums[0].Add(w)
			sums[1].Add(w * float64(y))
		}
	}
	return sums
}

func (regression) Base(sums []exactmath.Sum) (float32, []float32, bool) {
	total := sums[0].Value()
	mean := float32(sums[1].Value() / total)
	return mean, []float32{mean}, total != 0
}

// NextScales allows each residual to have grown by the largest leaf. A hessian is the row's weight.
func (regression) NextScales(last *Pass, trees []model.Tree, rows *block.Set, bits int) exactmath.Scales {
	bound := exponentAbove(math.Ldexp(1, last.GSizes.Bound()) + math.Ldexp(largestMove(trees), rows.Weights.Bound))
	return exactmath.Scales{G: last.GSizes.ScaleTo(bits, bound, rows.Total), H: rows.Weights}
}

func (regression) run(p *Pass, b *block.State) {
	for row, margin := range b.Margins[0] {
		w, residual := b.Weight(row), float64(margin)-float64(b.Labels[row])
		p.Weight += exactmath.Quantise(w, p.weightFactor)
		p.Loss.Add(w * residual * residual)
		if b.Gradients != nil && w > 0 {
			p.gradient(&b.Gradients[0][row], w*residual, w)
		}
	}
}
