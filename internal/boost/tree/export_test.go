package tree

import "testing"

// SetBudget lasts until the test ends.
func SetBudget(t *testing.T, bytes int64) {
	was := histogramBudget
	histogramBudget = bytes
	t.Cleanup(func() { histogramBudget = was })
}
