package metric

import (
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// LogLoss is the mean loss of a classifier.
var LogLoss = &Metric{Key: "log_loss", Format: "log loss %.5f", of: func(t *Tally, weights exactmath.Scale) (float64, float64, bool) {
	return t.meanLoss(weights), 0, true
}}
