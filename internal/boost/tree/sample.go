package tree

import (
	"cmp"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// sample puts the rows that this round learns from into each output's order, and counts them.
func sample(b *block.State, salt uint64, share float64) int32 {
	order, n := b.Order[0], 0
	if share == 1 && b.Weights == nil {
		n = copy(order, everyRow[:])
	} else {
		limit := uint64(share * (1 << 53))
		for row := range b.Rows {
			order[n] = uint16(row)
			n += exactmath.Bit(b.Weight(row) > 0) & exactmath.Bit(share == 1 || block.Mix(b.Hashes[row]^salt)>>11 < limit)
		}
	}
	for _, other := range b.Order[1:] {
		copy(other, order[:n])
	}
	return int32(n)
}

func (l *Learner) sampleFeatures(salt uint64) []slot {
	slots := make([]slot, len(l.bins))
	for f := range slots {
		slots[f].feature = uint32(f)
	}
	if l.params.Colsample < 1 {
		slices.SortFunc(slots, func(a, b slot) int {
			return cmp.Compare(block.Mix(salt^uint64(a.feature)), block.Mix(salt^uint64(b.feature)))
		})
		slots = slots[:max(int(l.params.Colsample*float64(len(slots))), 1)]
		slices.SortFunc(slots, func(a, b slot) int { return cmp.Compare(a.feature, b.feature) })
	}
	for i := 1; i < len(slots); i++ {
		slots[i].offset = slots[i-1].offset + uint32(len(l.bins[slots[i-1].feature].Rows))
	}
	return slots
}
