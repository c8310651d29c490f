// Package private trains a model, or describes a cohort, with differential privacy and without a trusted curator.
//
// Whatever depends on rows leaves through [mechanism.release], which charges the budget and adds this party's share of the
// noise. Everything else that the parties say or compute follows from the parameters and from released values. So each party
// ends with the same result, provided that each floating-point product which feeds a sum goes through [times].
package private

import (
	"context"
	"errors"
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
)

const (
	// unit is what one row adds to a count.
	unit = 1 << 16
	// wholeBudget is the number of parts into which ρ is cut, so that the shares add up exactly.
	wholeBudget = 3000
	// From leastSigma up, a sum of discrete Gaussians is as private as one of its total
	// variance, to within a term of exp(−π²σ²) (Kairouz, Liu and Steinke, 2021).
	leastSigma = 100
)

// A query is what is known of a release before its values are.
type query struct {
	what aggregate.Disclosure
	// sensitivity is the most that one row can add to the values, as a squared length in units.
	sensitivity float64
	parts       int // of wholeBudget
}

// sigma is the deviation of one party's noise. The shares of the parties that do not collude are enough without the rest.
func (g Guarantee) sigma(q query) int64 {
	rho := g.Rho * float64(q.parts) / wholeBudget
	variance := q.sensitivity / (2 * rho * float64(g.Parties-g.Colluders))
	return max(int64(unit*math.Sqrt(variance))+1, leastSigma)
}

// deviation is that of all parties' noise together, in units.
func (g Guarantee) deviation(q query) float64 {
	return times(float64(g.sigma(q))/unit, math.Sqrt(float64(g.Parties)))
}

// A mechanism is one run's way out of a party.
type mechanism struct {
	Guarantee
	agg     *aggregate.Aggregator
	noise   func(sigma int64) int64
	charged []query
}

var errOverspent = errors.New("a release would pass the run's budget, so it was not made; this is a bug in fedcomm")

// release returns each value's noisy total over all parties, in units. It uses up the values,
// whose number must follow from the parameters and from earlier releases.
func (m *mechanism) release(ctx context.Context, q query, values []int64) ([]float64, error) {
	if err := m.charge(q); err != nil {
		return nil, m.agg.Fail(err)
	}
	sigma := m.sigma(q)
	for i := range values {
		values[i] += m.noise(sigma)
	}
	if err := m.agg.SumWhole(ctx, q.what, values); err != nil {
		return nil, err
	}
	totals := make([]float64, len(values))
	for i, total := range values {
		totals[i] = float64(total) / unit
	}
	return totals, nil
}

func (m *mechanism) charge(q query) error {
	spent := q.parts
	for _, earlier := range m.charged {
		spent += earlier.parts
	}
	if q.parts < 1 || spent > wholeBudget {
		return errOverspent
	}
	m.charged = append(m.charged, q)
	return nil
}

// quantise turns one row's values into whole numbers whose length is at most limit units, whatever the values are.
func quantise(dst []int32, values []float64, limit float64) {
	var squares float64
	for _, v := range values {
		squares += v * v
	}
	if !(squares <= math.MaxFloat64) {
		clear(dst)
		return
	}
	const margin = 1 - 1e-9 // far more than the rounding here
	scale := unit * margin
	if squares > limit*limit {
		scale *= limit / math.Sqrt(squares)
	}
	for i, v := range values {
		dst[i] = int32(v * scale) // towards 0
	}
}

// times rounds a product, so that no CPU fuses it with a sum and gets other bits.
func times(a, b float64) float64 { return float64(a * b) }
