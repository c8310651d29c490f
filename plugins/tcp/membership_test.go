package tcp

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Goodbyes come in any order and more than once, and the work that they call for is done at any later time.
func TestTheLastRankToCoordinatePassesOnEachGoodbyeOnce(t *testing.T) {
	const size, self = 6, 2
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := membership{self: self, left: make([]bool, size)}
		var relayed []int
		pending := false
		settle := func() {
			for pending && m.left[m.coordinator] {
				m.passOver(m.coordinator)
			}
			if pending {
				relayed = append(relayed, m.takeUnrelayed()...)
			}
			pending = false
		}
		for _, event := range random.Perm(3 * size) {
			if rank := event % size; rank == self {
				settle()
			} else if m.depart(rank) {
				pending = true
			}
		}
		settle()
		slices.Sort(relayed)
		if !slices.Equal(relayed, []int{0, 1, 3, 4, 5}) {
			t.Fatalf("seed %d: it passed on %v", seed, relayed)
		}
	}
}
