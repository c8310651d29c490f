// Package sitecheck finds signs that one party's file was exported otherwise than the
// rest. It compares that party's rows with sums that it already holds, and sends nothing.
package sitecheck

import (
	"cmp"
	"math"
	"regexp"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// leastRows is the fewest on either side of a comparison. Less says little.
const leastRows = 20

// Counts are one feature's rows in each bin, without the bin for missing values.
type Counts struct {
	Own, Others []int64
	Categorical bool
}

func sum(counts []int64) (total int64) {
	for _, n := range counts {
		total += n
	}
	return total
}

// othersShare returns the share of the others' rows that lie in the bins of the middle four
// fifths of this party's. For categories, those are its most common ones.
func (c Counts) othersShare() float64 {
	bins := make([]int, len(c.Own))
	for i := range bins {
		bins[i] = i
	}
	own := sum(c.Own)
	from, to := own/10, own-own/10
	if c.Categorical {
		slices.SortStableFunc(bins, func(a, b int) int { return cmp.Compare(c.Own[b], c.Own[a]) })
		from, to = 0, own-own/5
	}
	var passed, others int64
	for _, bin := range bins {
		if passed < to && passed+c.Own[bin] > from {
			others += c.Others[bin]
		}
		passed += c.Own[bin]
	}
	return float64(others) / float64(sum(c.Others))
}

func (c Counts) comparable() bool { return min(sum(c.Own), sum(c.Others)) >= leastRows }

// OutOfLine reports whether the others have hardly any value where this party has most of its own.
// Between like parties they have about four fifths there.
func (c Counts) OutOfLine() bool { return c.comparable() && c.othersShare() < 0.1 }

// ConstantByChance reports whether a party like the others might have all its values in the one bin that this one has.
func (c Counts) ConstantByChance() bool {
	rows := min(sum(c.Own), sum(c.Others))
	return !c.comparable() || math.Pow(c.othersShare(), float64(rows)) > 1e-9
}

// Copies returns how many times the pooled counts of all features hold this party's own, if they hold
// nothing else and chance cannot explain that. Otherwise it returns 1.
func Copies(features []Counts, rows, allRows int64) int64 {
	const leastMatches = 20 // by chance, a bin matches at most half of the time
	if rows == 0 || allRows%rows != 0 {
		return 1
	}
	copies, matches := allRows/rows, 0
	for _, c := range features {
		filled := 0
		for bin, own := range c.Own {
			if c.Others[bin] != own*(copies-1) {
				return 1
			}
			filled += exactmath.Bit(own > 0)
		}
		matches += max(filled-1, 0) // the last follows from the rest
	}
	if matches < leastMatches {
		return 1
	}
	return copies
}

// Constant reports whether a column has no two different values.
func Constant(c *frame.Column) bool {
	first := float32(math.NaN())
	for _, chunk := range c.Chunks {
		for _, v := range chunk {
			if first != first {
				first = v
			} else if v == v && v != first {
				return false
			}
		}
	}
	return true
}

var idName = regexp.MustCompile(`(?i:(^|[^a-z])(id|mrn)$)|[a-z]I[dD]$`)

// RowID reports whether a column has another whole number in each row, in a way that a measurement would not:
// they are in order, or too close together to differ by chance, or the column is named as an id.
func RowID(c *frame.Column, rows int) bool {
	if c.Kind != frame.Number || rows < leastRows {
		return false
	}
	const exact = 1 << 24 // from here on, float32 merges neighbours
	least, most, last := c.At(0), c.At(0), c.At(0)
	rises, falls, repeats := 0, 0, -1
	for _, chunk := range c.Chunks {
		for _, v := range chunk {
			switch {
			case v != float32(int64(v)):
				return false
			case v > last:
				rises++
				most = max(most, v)
			case v < last:
				falls++
				least = min(least, v)
			default:
				repeats++
			}
			last = v
		}
	}
	ordered := (rises == 0) != (falls == 0)
	if ordered && (repeats == 0 || least >= exact) {
		return true
	}
	span, n := float64(most-least)+1, float64(rows)
	crowded := span < n*n/28 // by chance, all would differ once in a million
	if repeats > 0 || span < n || !crowded && !idName.MatchString(c.Name) {
		return false
	}
	values := slices.Concat(c.Chunks...)
	slices.Sort(values)
	return len(slices.Compact(values)) == rows
}
