//go:build !amd64

package boost

func accumulate(sums []pair, slots []slot, bins []uint8, stride int, gradients []pair, rows []uint16) {
	accumulatePlain(sums, slots, bins, stride, gradients, rows)
}
