package lightgbm

import (
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
)

// A split is LightGBM's record of one. After these fields and some sums come a
// count of categories, and room for MaxCatThreshold of their bins.
type split []byte

const (
	featureAt   = 0
	gainAt      = 12
	thresholdAt = 20
)

// isSplit reports whether a record of a split has this many bytes. Older releases leave out two int64.
func (p *Plan) isSplit(size int) bool {
	fixed := size - countSize*p.MaxCatThreshold
	return fixed == 94 || fixed == 78
}

// fits reports whether every index in a split lies within the dataset.
func (p *Plan) fits(s split) bool {
	categoriesAt := len(s) - countSize*p.MaxCatThreshold
	categories := int(native.Uint32(s[categoriesAt-countSize:]))
	if categories > p.MaxCatThreshold {
		return false
	}
	if floatAt(s[gainAt:]) <= 0 {
		return true // LightGBM makes no such split
	}
	feature := int(native.Uint32(s[featureAt:]))
	if feature >= len(p.Bins) || native.Uint32(s[thresholdAt:]) >= p.Bins[feature] {
		return false
	}
	for i := range categories {
		if native.Uint32(s[categoriesAt+countSize*i:]) >= p.Bins[feature] {
			return false
		}
	}
	return true
}

// checkSplits refuses records that could crash LightGBM, which uses their indices unchecked.
func (n *Network) checkSplits(gathered []byte, b Blocks, size int) error {
	for rank, start := range b.Starts {
		for record := range slices.Chunk(gathered[start:][:b.Lengths[rank]], size) {
			if len(record) != size || !n.plan.fits(record) {
				return communicator.Errorf(communicator.ErrMismatch, rank,
					"%s passed on a split that does not fit the shared bins; install the same LightGBM and fedcomm everywhere", n.comm.Describe(rank))
			}
		}
	}
	return nil
}
