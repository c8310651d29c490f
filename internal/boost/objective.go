package boost

import (
	"context"
	"errors"
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// A pair is the quantised gradient and hessian of a row, or their sums over rows.
// A row with any weight has h >= 1, so a sum with h == 0 is one of nothing.
type pair struct{ g, h int64 }

func (p pair) plus(q pair) pair  { return pair{p.g + q.g, p.h + q.h} }
func (p pair) minus(q pair) pair { return pair{p.g - q.g, p.h - q.h} }

// scales are those of one round's gradients and hessians.
type scales struct {
	G scale `json:"gradients"`
	H scale `json:"hessians"`
}

// The smallest hessian and share of a class, as in XGBoost.
const (
	minHessian = 1e-16
	minShare   = 1e-6
)

// A pass goes over rows to take their metrics and, for training rows, their gradients.
type pass struct {
	tally
	objective    model.Objective
	weightFactor float64
	gFactor      float64
	hFactor      float64
}

func (p *pass) run(b *block) {
	switch p.objective {
	case model.Binary:
		p.binary(b)
	case model.Multiclass:
		p.multiclass(b)
	case model.Regression:
		p.regression(b)
	}
}

// gradient stores one row's weighted derivatives.
func (p *pass) gradient(to *pair, g, h float64) {
	p.gSizes.add(g)
	p.hSizes.add(h)
	*to = pair{quantise(g, p.gFactor), max(quantise(h, p.hFactor), 1)}
}

func (p *pass) regression(b *block) {
	for row, margin := range b.margins[0] {
		w, residual := b.weight(row), float64(margin)-float64(b.labels[row])
		p.weight += quantise(w, p.weightFactor)
		p.loss.add(w * residual * residual)
		if b.gradients != nil && w > 0 {
			p.gradient(&b.gradients[0][row], w*residual, w)
		}
	}
}

func (p *pass) binary(b *block) {
	// Short loops keep several rows' exponentials in flight at once; one long loop would wait for each.
	var odds, losses [256]float64
	for start := 0; start < b.rows; start += len(odds) {
		margins := b.margins[0][start:min(start+len(odds), b.rows)]
		labels := b.labels[start:][:len(margins)]
		for i, margin := range margins {
			odds[i] = exactmath.Exp(float64(margin * (1 - labels[i] - labels[i]))) // against the true class
		}
		for i := range margins {
			losses[i] = exactmath.Log(1 + odds[i])
		}
		for i, margin := range margins {
			w, y := b.weight(start+i), int(labels[i])
			weight := quantise(w, p.weightFactor)
			p.weight += weight
			p.correct += weight & -int64(bit(margin > 0)^y^1)
			p.loss.add(w * losses[i])
			if p.scores != nil {
				p.scores[2*scoreCell(float64(margin))+y] += weight
			}
			if b.gradients != nil && w > 0 {
				right := 1 / (1 + odds[i])
				wrong := odds[i] * right
				h := wrong * right
				if h < minHessian {
					h = minHessian
				}
				p.gradient(&b.gradients[0][start+i], w*wrong*float64(1-2*y), w*h)
			}
		}
	}
}

func (p *pass) multiclass(b *block) {
	probabilities := make([]float64, len(b.margins))
	for row, label := range b.labels {
		w, y := b.weight(row), int(label)
		best, logSum := model.Softmax(probabilities, b.margins, row)
		weight := quantise(w, p.weightFactor)
		p.weight += weight
		p.correct += weight & -int64(bit(best == y))
		p.loss.add(w * (logSum - float64(b.margins[y][row])))
		for k, q := range probabilities {
			if p.scores != nil {
				p.scores[2*(k*scoreCells+scoreCell(logOdds(q)))+bit(k == y)] += weight
			}
			if b.gradients != nil && w > 0 {
				p.gradient(&b.gradients[k][row], w*(q-float64(bit(k == y))), w*max(2*q*(1-q), minHessian))
			}
		}
	}
}

func logOdds(q float64) float64 { return exactmath.Log((q + minHessian) / (1 - q + minHessian)) }

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// agreeBase sets the margins that the first trees start from: those of the best constant prediction.
func (j *job) agreeBase(ctx context.Context) error {
	m := j.model
	sums := make([]exactSum, max(len(m.Classes), 2)) // weights by class; for regression, weights and weighted labels
	for _, b := range j.train.blocks {
		for row, y := range b.labels {
			if w := b.weight(row); m.Objective == model.Regression {
				sums[0].add(w)
				sums[1].add(w * float64(y))
			} else {
				sums[int(y)].add(w)
			}
		}
	}
	err := j.sum(ctx, &j.traffic.Counts, func(p *packer) {
		for i := range sums {
			sums[i].walk(p, j.train.total)
		}
	})
	if err != nil {
		return err
	}
	total := sums[0].value()
	for i := 1; i < len(m.Classes); i++ {
		total += sums[i].value()
	}
	if total == 0 {
		return errors.New("every row has weight 0, so there is nothing to learn; check --weight")
	}
	switch mean := sums[1].value() / total; m.Objective {
	case model.Regression:
		m.Base = float32(mean)
	case model.Binary:
		m.Base = float32(min(max(mean, minShare), 1-minShare))
	case model.Multiclass:
		for i := range sums {
			j.base = append(j.base, float32(exactmath.Log(sums[i].value()/total+minShare)))
		}
		return nil
	}
	j.base = []float32{m.BaseMargin()}
	return nil
}

// nextScales chooses a round's scales from the sizes of the gradients one round earlier and from the trees
// grown since. Waiting for the round's own sizes would cost a round trip.
func (j *job) nextScales(sizes *tally, trees []model.Tree) scales {
	weights := j.train.weights.Bound
	gBound, hBound := weights, weights-1 // by the loss: |g| <= 1 and h <= 1/2
	if j.model.Objective == model.Regression {
		step := 0.0
		for _, tree := range trees {
			for _, n := range tree {
				step = max(step, math.Abs(float64(n.Value)))
			}
		}
		// Rounding to float32 can move a margin by up to twice its leaf.
		_, gBound = math.Frexp(math.Ldexp(1, sizes.gSizes.bound()) + math.Ldexp(step, weights+1))
		hBound = weights
	}
	s := scales{newScale(sizes.gSizes.typical(), gBound, j.train.total), newScale(sizes.hSizes.typical(), hBound, j.train.total)}
	if j.model.Objective == model.Regression {
		s.H = j.train.weights
	}
	return s
}
