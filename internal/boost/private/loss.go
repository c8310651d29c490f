package private

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// A row's gradients are at most 1 long, and its hessians at most maxHessian, before hessianWeight makes them cheaper to release.
const (
	maxHessian    = 0.5
	hessianWeight = 0.6
	// rowSensitivity is 1² + (maxHessian·hessianWeight)².
	rowSensitivity = 1.09
)

// A loss sets a row's gradients and hessians, one for each output. It divides both by
// whatever keeps the gradients short for every label, so they need no clipping, which would bias the model.
type loss func(gradients, hessians, margins []float64, label float64)

func sigmoid(margin float64) float64 { return 1 / (1 + exactmath.Exp(-margin)) }

func logistic(gradients, hessians, margins []float64, label float64) {
	p := sigmoid(margins[0])
	gradients[0], hessians[0] = (p-label)/max(p, 1-p), min(p, 1-p)
}

func softmax(gradients, hessians, margins []float64, label float64) {
	p, top := gradients, slices.Max(margins)
	for k, margin := range margins {
		p[k] = exactmath.Exp(margin - top)
	}
	sum, squares := total(p), 0.0
	for k := range p {
		p[k] /= sum
		squares += p[k] * p[k]
	}
	longest := math.Sqrt(squares - 2*slices.Min(p) + 1)
	for k := range p {
		hessians[k] = p[k] * (1 - p[k]) / longest
	}
	gradients[int(label)]--
	for k := range gradients {
		gradients[k] /= longest
	}
}

// huber is squared error up to a residual of 1, and absolute error beyond. Its hessian is that of the parabola
// which bounds the loss from above, so that a bin of outliers takes no wild step. It is halved to fit maxHessian.
func huber(gradients, hessians, margins []float64, label float64) {
	residual := margins[0] - label
	size := max(math.Abs(residual), 1)
	gradients[0], hessians[0] = residual/size, maxHessian/size
}
