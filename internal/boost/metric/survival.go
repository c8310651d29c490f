package metric

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// CoxLoss is the negative partial log-likelihood for each event. Weights below 1 can make it negative.
var CoxLoss = &Metric{Key: "cox_loss", Format: "Cox loss %.5f", of: func(t *Tally, weights exactmath.Scale) (float64, float64, bool) {
	return t.Loss.Value() / (float64(t.Weight) * weights.Unit()), 0, true
}}

// Concordance is Harrell's C: of the pairs in which one row is known to have had its event first,
// the share in which that row has the higher risk. A pair weighs the product of its rows' weights.
var Concordance = &Metric{Key: "concordance", Format: "concordance %.4f", of: pooledConcordance}

// Over all parties, risks are in cells that span the mean margin and some standard deviations on either side.
const (
	riskRange = 4
	riskCells = 512
)

// NewRisks returns empty cells for [Tally.Risks].
func NewRisks(timeCells int) [][]int64 {
	return slices.Collect(slices.Chunk(make([]int64, timeCells*2*riskCells), 2*riskCells))
}

// AddRisk counts a row's weight. Its risk is in standard deviations from the mean, and event is 0 or 1.
func (t *Tally) AddRisk(timeCell uint8, risk float64, event int, weight int64) {
	cell := int(min(max(math.Floor(risk*(riskCells/2/riskRange))+riskCells/2, 0), riskCells-1))
	t.Risks[timeCell][2*cell+event] += weight
}

func pooledConcordance(t *Tally, _ exactmath.Scale) (value, doubt float64, defined bool) {
	var later [riskCells]float64
	var pairs, ordered, tied, unsure float64
	for _, cells := range slices.Backward(t.Risks) {
		var events, censored, lower float64
		for i := range later {
			censored += float64(cells[2*i])
			later[i] += float64(cells[2*i]) // a row that is censored in a cell outlives that cell's events
		}
		for i := range later {
			weight := float64(cells[2*i+1])
			ordered += float64(weight * lower)
			tied += float64(weight * later[i])
			lower += later[i]
			later[i] += weight
			events += weight
		}
		pairs += float64(events * lower)
		unsure += float64(events * (censored + float64(events/2))) // pairs whose order the grid hides
	}
	return (ordered + float64(tied/2)) / pairs, min((float64(tied/2)+unsure)/pairs, 1), pairs > 0
}

// A Subject is one row of a survival model.
type Subject struct {
	Time, Margin float32
	Event        bool
	Weight       float64
}

// ByTime sorts rows that are all at hand, the latest first, and returns those of each time.
func ByTime(rows []Subject) (groups [][]Subject) {
	slices.SortStableFunc(rows, func(a, b Subject) int { return cmp.Compare(b.Time, a.Time) })
	for start, end := 0, 0; start < len(rows); start = end {
		for end < len(rows) && rows[end].Time == rows[start].Time {
			end++
		}
		groups = append(groups, rows[start:end])
	}
	return groups
}

// ExactConcordance takes the result of [ByTime].
func ExactConcordance(groups [][]Subject) (value float64, defined bool) {
	var margins []float32
	for _, group := range groups {
		for _, s := range group {
			margins = append(margins, s.Margin)
		}
	}
	slices.Sort(margins)
	margins = slices.Compact(margins)
	later := make(fenwick, len(margins)+1)
	rank := func(s Subject) int {
		i, _ := slices.BinarySearch(margins, s.Margin)
		return i
	}
	var pairs, ordered float64
	for _, group := range groups {
		for _, s := range group {
			if !s.Event {
				later.add(rank(s), s.Weight)
			}
		}
		for _, s := range group {
			if s.Event {
				i := rank(s)
				ordered += s.Weight * (later.below(i) + later.below(i+1)) / 2
				pairs += s.Weight * later.below(len(margins))
			}
		}
		for _, s := range group {
			if s.Event {
				later.add(rank(s), s.Weight)
			}
		}
	}
	return ordered / pairs, pairs > 0
}

// A fenwick tree holds weights by rank, and sums those below a rank in logarithmic time.
type fenwick []float64

func (f fenwick) add(rank int, weight float64) {
	for i := rank + 1; i < len(f); i += i & -i {
		f[i] += weight
	}
}

func (f fenwick) below(rank int) (sum float64) {
	for i := rank; i > 0; i -= i & -i {
		sum += f[i]
	}
	return sum
}
