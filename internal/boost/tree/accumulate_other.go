//go:build !amd64

package tree

import "github.com/fedcomm/fedcomm/internal/boost/exactmath"

func accumulate(sums []exactmath.Pair, slots []slot, bins []uint8, stride int, gradients []exactmath.Pair, rows []uint16, extra int64) {
	accumulatePlain(sums, slots, bins, stride, gradients, rows, extra)
}

func accumulateWords(words []int64, slots []slot, bins []uint8, stride int, values []int64, rows []uint16) {
	accumulateWordsPlain(words, slots, bins, stride, values, rows)
}
