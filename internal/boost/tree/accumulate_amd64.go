package tree

import "github.com/fedcomm/fedcomm/internal/boost/exactmath"

// accumulate does what accumulatePlain does. It takes rows four at a time, in SSE2, and prefetches those to come.
func accumulate(sums []exactmath.Pair, slots []slot, bins []uint8, stride int, gradients []exactmath.Pair, rows []uint16, extra int64) {
	whole := len(rows) &^ 3
	if whole > 0 && len(slots) > 0 {
		accumulateFours(&sums[0], slots, &bins[0], stride, &gradients[0], rows[:whole], extra)
	}
	accumulatePlain(sums, slots, bins, stride, gradients, rows[whole:], extra)
}

//go:noescape
func accumulateFours(sums *exactmath.Pair, slots []slot, bins *uint8, stride int, gradients *exactmath.Pair, rows []uint16, extra int64)
