package tree

import (
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// histogramBudget is the memory for the histograms of growing trees. It is the same at every party, since it
// decides which nodes share a call. It never changes the model.
var histogramBudget int64 = 256 << 20

// bytesPerBin is for a gradient, a hessian and a count.
const bytesPerBin = 24

// batch returns how many new histograms to make at once for nodes at a depth. The free ones are shared
// evenly among the levels to come, so where a whole round fits, each level takes one call.
func (l *Learner) batch(depth int) int {
	return max(l.freeHistograms()/(l.params.MaxDepth-depth), 1)
}

func (l *Learner) freeHistograms() int {
	return int(histogramBudget/(bytesPerBin*int64(l.histogramBins))) - l.histogramsInUse
}

// fits reports whether there is room for all that can grow below that many splits, whose children are at a depth.
func (l *Learner) fits(splits, depth int) bool {
	return splits<<(l.params.MaxDepth-depth) <= l.freeHistograms()
}

// Memory estimates the most that a learner takes, for features with that many bins in all.
func Memory(p params.Params, bins, outputs int64, threads int) int64 {
	one := bytesPerBin * max(bins, 1)
	// Past the budget, each level still needs one.
	held := min(outputs<<(p.MaxDepth-1), max(histogramBudget/one, int64(p.MaxDepth)))
	if p.Pipeline { // every level is in flight, and none can wait
		held = outputs << p.MaxDepth
	}
	packed := (held + 1) / 2
	return (held + packed + int64(threads)*2) * one
}
