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

// accumulateWords does the same for accumulateWordsPlain.
func accumulateWords(words []int64, slots []slot, bins []uint8, stride int, values []int64, rows []uint16) {
	whole := len(rows) &^ 3
	if whole > 0 && len(slots) > 0 {
		accumulateWordFours(&words[0], slots, &bins[0], stride, &values[0], rows[:whole])
	}
	accumulateWordsPlain(words, slots, bins, stride, values[whole:], rows[whole:])
}

//go:noescape
func accumulateWordFours(words *int64, slots []slot, bins *uint8, stride int, values *int64, rows []uint16)
