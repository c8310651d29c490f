package objective

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

const (
	// poissonStep limits a Poisson leaf, and damps it too, as in XGBoost.
	poissonStep = 0.7
	// logStep limits the other leaves that are logarithms, so that one tree cannot make a prediction overflow.
	logStep = 5
	// minRate keeps a base score's logarithm finite.
	minRate = 1e-30
)

// tweedie is the deviance of a mean whose variance grows with its power. Power 1 is Poisson's.
// The mean is the row's exposure times e^margin.
type tweedie struct{ power float64 }

func (t tweedie) Metrics() []*metric.Metric {
	if t.power == 1 {
		return []*metric.Metric{metric.PoissonDeviance}
	}
	return []*metric.Metric{metric.TweedieDeviance}
}

func (t tweedie) MaxStep() float64 {
	if t.power == 1 {
		return poissonStep
	}
	return logStep
}

func pow(x, y float64) float64 { return exactmath.Exp(float64(y * exactmath.Log(x))) }

// BaseSums gives the divisor and the dividend of the best constant rate.
func (t tweedie) BaseSums(rows *block.Set, _ int) []exactmath.Sum {
	sums := make([]exactmath.Sum, 2)
	for _, b := range rows.Blocks {
		for row, y := range b.Labels {
			exposure := b.Exposure(row)
			w := b.Weight(row) * pow(exposure, 1-t.power)
			sums[0].Add(w * exposure)
			sums[1].Add(w * float64(y))
		}
	}
	return sums
}

func (tweedie) Base(sums []exactmath.Sum) (float32, []float32, bool) {
	if sums[1].Value() == 0 {
		return 0, nil, false
	}
	m := model.Model{Objective: model.Poisson, Base: float32(max(sums[1].Value()/sums[0].Value(), minRate))}
	return m.Base, []float32{m.BaseMargin()}, true
}

// NextScales relies on a hessian growing by at most e^move, and on its being the gradient's slope.
func (tweedie) NextScales(last *Pass, trees []model.Tree, rows *block.Set, bits int) exactmath.Scales {
	h := math.Ldexp(exactmath.Exp(largestMove(trees)), last.HSizes.Bound())
	g := math.Ldexp(1, last.GSizes.Bound()) + h
	return exactmath.Scales{G: last.GSizes.ScaleTo(bits, exponentAbove(g), rows.Total), H: last.HSizes.ScaleTo(bits, exponentAbove(h), rows.Total)}
}

func (t tweedie) run(p *Pass, b *block.State) {
	damping := exactmath.Exp(poissonStep)
	for row, margin := range b.Margins[0] {
		w, y, logMean := b.Weight(row), float64(b.Labels[row]), float64(margin)
		if w == 0 {
			continue
		}
		if b.Exposures != nil {
			logMean += exactmath.Log(b.Exposure(row))
		}
		var g, h, loss float64
		if t.power == 1 {
			mean := exactmath.Exp(logMean)
			g, h, loss = mean-y, mean*damping, mean-y
			if y > 0 {
				loss += float64(y * (exactmath.Log(y) - logMean))
			}
		} else {
			over, under := t.power-1, 2-t.power
			rising := exactmath.Exp(float64(under * logMean))
			falling := float64(y * exactmath.Exp(float64(-over*logMean)))
			g, h, loss = rising-falling, float64(under*rising)+float64(over*falling), rising/under+falling/over
			if y > 0 {
				loss -= pow(y, under) / (over * under)
			}
		}
		p.Weight += exactmath.Quantise(w, p.weightFactor)
		p.Loss.Add(2 * w * loss)
		if b.Gradients != nil {
			p.gradient(&b.Gradients[0][row], w*g, w*h)
		}
	}
}
