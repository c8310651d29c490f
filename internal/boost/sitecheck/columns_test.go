package sitecheck

import (
	"slices"
	"testing"
)

func TestOnlyManyExactMatchesShowCopies(t *testing.T) {
	even := func(bins int, own, others int64) Counts {
		return Counts{Own: slices.Repeat([]int64{own}, bins), Others: slices.Repeat([]int64{others}, bins)}
	}
	unlike := Counts{Own: []int64{30, 30}, Others: []int64{59, 61}}
	for name, c := range map[string]struct {
		features   []Counts
		rows, want int64
	}{
		"three copies":         {[]Counts{even(30, 2, 4), even(2, 30, 60)}, 60, 3},
		"one feature differs":  {[]Counts{even(30, 2, 4), unlike}, 60, 1},
		"a few balanced bins":  {[]Counts{even(2, 30, 60), even(3, 20, 40)}, 60, 1},
		"a party without rows": {[]Counts{even(30, 0, 6)}, 0, 1},
	} {
		if got := Copies(c.features, c.rows, 180); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
