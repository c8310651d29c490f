package private

import (
	"math"
	"slices"
)

// A histogram estimates one column's distribution from released counts. Within a cell, it takes the values to be spread evenly.
type histogram struct {
	// bounds rise, and are float32 values. A cell includes its lower bound, and those at the ends also take whatever lies beyond.
	bounds []float64
	counts []float64 // by cell, from 0 up
}

// powersOfTwo returns cells that suit numbers of any size and sign. A range, which may be nil, cuts them short.
func powersOfTwo(within *[2]float32) histogram {
	const smallest, largest = -24, 40
	bounds := []float64{0}
	for power := smallest; power <= largest; power++ {
		bounds = append(bounds, math.Ldexp(1, power), math.Ldexp(-1, power))
	}
	if within != nil {
		least, most := float64(within[0]), float64(within[1])
		bounds = slices.DeleteFunc(bounds, func(b float64) bool { return b <= least || b >= most })
		bounds = append(bounds, least, most)
	}
	slices.Sort(bounds)
	return histogram{bounds: bounds}
}

// edges are the bounds between cells.
func (h histogram) edges() []float64 { return h.bounds[1 : len(h.bounds)-1] }

// size is the number of cells, with one for missing values.
func (h histogram) size() int { return len(h.bounds) }

// cell returns 0 for a missing value, and otherwise counts the cells from 1.
func (h histogram) cell(v float32) int {
	if v != v {
		return 0
	}
	below, onEdge := slices.BinarySearch(h.edges(), float64(v))
	if onEdge {
		below++
	}
	return below + 1
}

// aboveNoise takes released counts by [histogram.cell], of which most are noise alone. It keeps those that stand
// out, and at least the largest, and drops all but one of the empty cells at either end. A false cell far from the
// rest would stretch the range, so a cell needs strong evidence, alone or with its neighbours, unless it is that of 0.
func (h histogram) aboveNoise(released []float64, deviation float64) histogram {
	const weak, forZero, strong = 2, 3, 5 // in deviations
	released = released[1:]
	counts, largest := make([]float64, len(released)), slices.Max(released)
	first, last := len(counts), 0
	for i, count := range released {
		around := released[max(i-1, 0):min(i+2, len(released))]
		evidence := max(count, total(around)/math.Sqrt(3))
		supported := count >= weak*deviation && (evidence >= strong*deviation || slices.Contains(around, largest))
		if supported || count == largest || h.bounds[i] == 0 && count >= forZero*deviation {
			counts[i], first, last = max(count, 1), min(first, i), i
		}
	}
	first, last = max(first-1, 0), min(last+1, len(counts)-1)
	return histogram{bounds: h.bounds[first : last+2], counts: counts[first : last+1]}
}

// totalling takes released counts by [histogram.cell], and returns the nearest that are from 0 up and add up to rows.
func (h histogram) totalling(released []float64, rows float64) histogram {
	var sum, shift float64
	for i, count := range slices.Backward(slices.Sorted(slices.Values(released))) {
		sum += count
		candidate := (sum - rows) / float64(len(released)-i)
		if count >= candidate {
			shift = candidate
		}
	}
	counts := make([]float64, len(released))
	for i, count := range released {
		counts[i] = max(count-shift, 0)
	}
	return histogram{h.bounds, counts[1:]}
}

// trimmed drops the cells at either end that may hold noise alone, but never the largest.
func (h histogram) trimmed(deviation float64) histogram {
	const standsOut = 3
	least := min(standsOut*deviation, slices.Max(h.counts))
	first, last := 0, len(h.counts)-1
	for h.counts[first] < least {
		first++
	}
	for h.counts[last] < least {
		last--
	}
	return histogram{bounds: h.bounds[first : last+2], counts: h.counts[first : last+1]}
}

// ends are the outer bounds.
func (h histogram) ends() (least, most float64) { return h.bounds[0], h.bounds[len(h.bounds)-1] }

func total(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}

// quantile returns the value under which that share of the values lies.
func (h histogram) quantile(share float64) float64 {
	rest := times(share, total(h.counts))
	for i, count := range h.counts {
		if count > 0 && rest <= count {
			return h.bounds[i] + times(rest/count, h.bounds[i+1]-h.bounds[i])
		}
		rest -= count
	}
	return h.bounds[len(h.counts)]
}

// evenCells returns up to n cells that should hold about equal counts.
func (h histogram) evenCells(n int) histogram {
	bounds := []float64{h.bounds[0]}
	most := h.bounds[len(h.bounds)-1]
	for i := 1; i < n; i++ {
		edge := float64(float32(h.quantile(float64(i) / float64(n))))
		if edge > bounds[len(bounds)-1] && edge < most {
			bounds = append(bounds, edge)
		}
	}
	return histogram{bounds: append(bounds, most)}
}

// withEdges adds edges that lie within the bounds.
func (h histogram) withEdges(edges ...float64) histogram {
	least, most := h.ends()
	for i, edge := range edges {
		edges[i] = float64(float32(edge))
	}
	inner := slices.DeleteFunc(slices.Concat(h.edges(), edges), func(e float64) bool { return e <= least || e >= most })
	slices.Sort(inner)
	return histogram{bounds: slices.Concat([]float64{least}, slices.Compact(inner), []float64{most})}
}

// merged joins cells from the left until each holds that many rows. What is left over joins the last.
func (h histogram) merged(rows float64) histogram {
	bounds, held, rest := []float64{h.bounds[0]}, 0.0, total(h.counts)
	for i, edge := range h.edges() {
		held += h.counts[i]
		rest -= h.counts[i]
		if held >= rows && rest >= rows {
			bounds, held = append(bounds, edge), 0
		}
	}
	return histogram{bounds: append(bounds, h.bounds[len(h.bounds)-1])}
}

// limits lie beyond all values but a few, whose size the noise hides.
func (h histogram) limits(deviation float64) (least, most float64) {
	least, most = h.trimmed(deviation).ends()
	// With few rows, hardly a cell stands out alone.
	low, high := h.quantile(0.1), h.quantile(0.9)
	least, most = min(least, low-times(high-low, 0.5)), max(most, high+times(high-low, 0.5))
	return max(least, h.bounds[0]), min(most, h.bounds[len(h.bounds)-1])
}

// moments returns the mean and the standard deviation of the values, each held within limits.
func (h histogram) moments(least, most float64) (mean, deviation float64) {
	const points = 256
	values := make([]float64, points)
	for i := range values {
		values[i] = min(max(h.quantile((float64(i)+0.5)/points), least), most)
	}
	mean = total(values) / points
	var squares float64
	for _, v := range values {
		squares += times(v-mean, v-mean)
	}
	return mean, math.Sqrt(squares / points)
}
