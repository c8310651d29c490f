package exactmath

import "math"

// Key maps a float32 to an integer of the same order.
func Key(v float32) uint32 {
	b := math.Float32bits(v)
	return b ^ (uint32(int32(b)>>31) | 1<<31)
}

// FromKey is the inverse of [Key].
func FromKey(key uint32) float32 {
	return math.Float32frombits(key ^ (uint32(int32(^key)>>31) | 1<<31))
}
