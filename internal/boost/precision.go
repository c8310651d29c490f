package boost

import (
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
)

// A leaf's value is a ratio of its rows' sums, so light rows need as many bits as heavy ones. Any rows
// that could fill a leaf therefore widen the scales, however small a share of the table they are.

const (
	lightBits = 6 // for rows that a weight or an exposure makes light
	sureBits  = 2 // for rows that are light because the model is sure of them, and so have little left to teach
)

// scaleWeights takes the sizes of all parties' weights. Models with any limits on their leaves share the result.
func scaleWeights(set *block.Set, sizes *exactmath.Magnitudes) {
	bits := max(lightBits+sizes.Spread(1, 0), exactmath.FullBits)
	set.AllWeightSizes, set.Weights = sizes, sizes.ScaleTo(bits, sizes.Bound(), set.Total)
}

// nextScales follows a pass whose sizes have been summed, and the trees grown since.
func (b *Booster) nextScales(last *objective.Pass, trees []model.Tree) exactmath.Scales {
	p, rows := b.params, &b.data.Train
	least := sureBits
	if p.Exposure != "" {
		least = lightBits
	}
	forHessians := min(least+last.HSizes.Spread(p.MinLeafRows, p.MinChildWeight), exactmath.FullBits)
	bits := max(p.GradientBits, forHessians)
	if rows.AllWeightSizes != nil {
		bits = max(bits, lightBits+rows.AllWeightSizes.Spread(p.MinLeafRows, p.MinChildWeight))
	}
	return objective.Of(&b.model).NextScales(last, trees, rows, bits)
}
