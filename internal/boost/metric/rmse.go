package metric

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// RMSE is the root of the mean squared error.
var RMSE = &Metric{Key: "rmse", Format: "RMSE %.6g", of: func(t *Tally, weights exactmath.Scale) (float64, float64, bool) {
	return math.Sqrt(t.meanLoss(weights)), 0, true
}}
