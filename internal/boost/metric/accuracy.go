package metric

import (
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// Accuracy is the share of the weight whose likeliest class is the right one.
var Accuracy = &Metric{Key: "accuracy", Format: "accuracy %.4f", of: func(t *Tally, _ exactmath.Scale) (float64, float64, bool) {
	return float64(t.Correct) / float64(t.Weight), 0, true
}}
