package tree

import (
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Stumps are a simple model of the first output: by feature, a value for each bin, to be added up.
type Stumps []*[params.MaxBins]float32

// OthersStumps must be called before the roots are summed, and its result after. That
// returns the model that the other parties' share of the first root's histogram gives.
func (l *Learner) OthersStumps(roots *Roots) func() Stumps {
	root := roots.first[0]
	own := slices.Clone(root.histogram.sums)
	return func() Stumps {
		stumps := make(Stumps, len(l.bins))
		for _, s := range root.tree.slots {
			// The bin for missing values is left out, since it mostly tells parties apart.
			others := slices.Clone(root.histogram.sums[s.offset:][:l.bins[s.feature].Missing()])
			var all exactmath.Pair
			for bin := range others {
				others[bin] = others[bin].Minus(own[int(s.offset)+bin])
				all = all.Plus(others[bin])
			}
			if all.H <= 0 {
				continue
			}
			values := new([params.MaxBins]float32)
			mean, shrink := float64(all.G)/float64(all.H), float64(all.H)/float64(len(others))
			for bin, p := range others {
				values[bin] = float32((mean*float64(p.H) - float64(p.G)) / (float64(p.H) + shrink))
			}
			stumps[s.feature] = values
		}
		return stumps
	}
}

// Scores returns the model's score for each row.
func (s Stumps) Scores(b *block.Block) []float32 {
	scores := make([]float32, b.Rows)
	for f, values := range s {
		if values == nil {
			continue
		}
		for row, bin := range b.Column(f) {
			scores[row] += values[bin]
		}
	}
	return scores
}
