package metric

import (
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// The mean deviances of a count and of an amount.
var (
	PoissonDeviance = &Metric{Key: "poisson_deviance", Format: "Poisson deviance %.6g", of: meanLoss}
	TweedieDeviance = &Metric{Key: "tweedie_deviance", Format: "Tweedie deviance %.6g", of: meanLoss}
)

func meanLoss(t *Tally, weights exactmath.Scale) (value, doubt float64, defined bool) {
	return t.meanLoss(weights), 0, true
}
