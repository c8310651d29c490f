package private

import "math"

const (
	momentum      = 0.6
	totalRate     = 1.5 // shared among the features and the base, which all move at once
	smoothness    = 2   // penalty on the steps between a numeric feature's bins
	numericRidge  = 0.5
	categoryRidge = 8 // also for missing values
)

// An additive model predicts one output, as a base plus a value for each feature's bin. It sees only released sums.
type additive struct {
	base   term
	shapes []*shape // by feature
}

// A term is one parameter of the model.
type term struct {
	value, velocity float64
	sum             float64 // of its values in the rounds that are averaged
}

func (t *term) move(step, rate float64, averaged bool) {
	t.velocity = times(momentum, t.velocity) - times(rate, step)
	t.value += t.velocity
	if averaged {
		t.sum += t.value
	}
}

// A shape is one feature's terms, by bin. Bin 0 is for missing values.
type shape struct {
	ordered  bool
	terms    []term
	released []float64 // the sum of all rounds' hessians, which change little, so that their noise averages out
	hessians []float64 // the estimate from those, above 0
}

func newAdditive(features []*column, base float64) *additive {
	a := &additive{base: term{value: base}}
	for _, f := range features {
		n := f.size()
		a.shapes = append(a.shapes, &shape{!f.Categorical, make([]term, n), make([]float64, n), make([]float64, n)})
	}
	return a
}

// A roundInfo is what an update needs to know besides the sums.
type roundInfo struct {
	number       int     // from 1
	deviation    float64 // of each sum's noise
	hessianScale float64 // turns a released hessian into the loss's
}

// The model is the mean of the rounds after the first quarter, which cancels much of their noise.
const (
	firstAveraged  = Rounds/4 + 1
	averagedRounds = Rounds - firstAveraged + 1
)

// update takes one damped Newton step. sums returns the released gradient and hessian of a feature's bin.
func (a *additive) update(r roundInfo, sums func(feature, bin int) (gradient, hessian float64)) {
	rate, averaged := totalRate/float64(len(a.shapes)+1), r.number >= firstAveraged
	floor := r.deviation / (2 * math.Sqrt(float64(r.number)))
	var baseGradient, baseHessian float64
	for f, s := range a.shapes {
		gradients := make([]float64, len(s.terms))
		for bin := range gradients {
			gradient, hessian := sums(f, bin)
			gradients[bin] = gradient
			s.released[bin] += hessian
			s.hessians[bin] = times(max(s.released[bin]/float64(r.number), 0)+floor, r.hessianScale)
		}
		// Every feature's bins add up to the same totals, and those with few bins do so with the least noise.
		baseGradient += total(gradients) / float64(len(gradients))
		baseHessian += total(s.hessians) / float64(len(gradients))
		for bin, step := range s.steps(gradients, r.deviation*r.deviation/Rounds) {
			s.terms[bin].move(step, rate, averaged)
		}
	}
	a.base.move(baseGradient/baseHessian, rate, averaged)
}

// steps solves (diag(W·H) + R)·steps = W·G + R·θ, where R is the penalty, and W trusts a bin less
// the larger the variance of the noise is beside that of its rows' gradients.
func (s *shape) steps(gradients []float64, noiseVariance float64) []float64 {
	n := len(s.terms)
	diagonal, above, right := make([]float64, n), make([]float64, n), make([]float64, n)
	for bin, t := range s.terms {
		ridge := float64(categoryRidge)
		if s.ordered && bin > 0 {
			ridge = numericRidge / float64(n-1)
		}
		trust := s.hessians[bin] / (s.hessians[bin] + noiseVariance)
		diagonal[bin] = times(trust, s.hessians[bin]) + ridge
		right[bin] = times(trust, gradients[bin]) + times(ridge, t.value)
	}
	for bin := 1; s.ordered && bin < n-1; bin++ {
		link := float64(smoothness * (n - 2))
		pull := times(link, s.terms[bin].value-s.terms[bin+1].value)
		above[bin] = -link
		diagonal[bin] += link
		diagonal[bin+1] += link
		right[bin] += pull
		right[bin+1] -= pull
	}
	return solveTridiagonal(diagonal, above, right)
}

// solveTridiagonal solves a symmetric, diagonally dominant system in place.
func solveTridiagonal(diagonal, above, right []float64) []float64 {
	last := len(right) - 1
	for i := range last {
		factor := above[i] / diagonal[i]
		diagonal[i+1] -= times(factor, above[i])
		right[i+1] -= times(factor, right[i])
	}
	right[last] /= diagonal[last]
	for i := last - 1; i >= 0; i-- {
		right[i] = (right[i] - times(above[i], right[i+1])) / diagonal[i]
	}
	return right
}
