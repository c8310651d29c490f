package sitecheck

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// Repeated counts the validation rows that are also training rows, and reports whether they are most, and far
// more than new rows would be. In a table of few different rows, new ones repeat old ones too. Both sets must be hashed.
func Repeated(train, valid *block.Set) (repeated int, tooMany bool) {
	var hashes []uint64
	for _, b := range train.Blocks {
		hashes = append(hashes, b.Hashes...)
	}
	slices.Sort(hashes)
	if len(hashes) == 0 {
		return 0, false
	}
	rows := 0.0
	for _, b := range valid.Blocks {
		rows += float64(b.Rows)
		for _, h := range b.Hashes {
			_, found := slices.BinarySearch(hashes, h)
			repeated += exactmath.Bit(found)
		}
	}
	// A new row repeats a training row about as often as one training row repeats another.
	twins, n := countTwins(hashes)
	chance := (twins + 1) / (n + 2)
	excess := float64(repeated)/rows - chance
	deviation := math.Sqrt(chance * (1 - chance) * (1/rows + 2/n))
	return repeated, excess > (1-chance)/2 && excess > 5*deviation
}

// countTwins counts the sorted rows, and those that are equal to another. A table that was written out several times counts once.
func countTwins(hashes []uint64) (twins, rows float64) {
	distinctWith := map[int]int{} // by number of copies
	for start, end := 0, 0; start < len(hashes); start = end {
		for end < len(hashes) && hashes[end] == hashes[start] {
			end++
		}
		distinctWith[end-start]++
	}
	distinct, times := 0, len(hashes)
	for copies, n := range distinctWith {
		distinct += n
		times = min(times, copies)
	}
	const fewDistinct = 100 // so few may well be all that the columns allow
	if distinct < fewDistinct || 2*distinctWith[times] < distinct {
		times = 1
	}
	return float64(len(hashes)/times - distinctWith[times]), float64(len(hashes) / times)
}

// WorseThanChance reports whether a model's scores clearly fall where this party's labels rise.
// scores returns a block's, for one output or more. With several classes, output k is for class k.
func WorseThanChance(blocks []*block.State, multiclass bool, scores func(*block.State) [][]float32) bool {
	var outputs []moments
	for _, b := range blocks {
		for k, output := range scores(b) {
			if k == len(outputs) {
				outputs = append(outputs, moments{})
			}
			for row, score := range output {
				target := float64(b.Labels[row]) / b.Exposure(row)
				switch {
				case multiclass:
					target = float64(exactmath.Bit(int(target) == k))
				case b.Events != nil && b.Events[row] == 0:
					continue
				case b.Events != nil:
					target = -target // a higher risk brings an earlier event
				}
				outputs[k].add(float64(score), target)
			}
		}
	}
	var all moments
	for _, m := range outputs {
		all.rows = m.rows
		all.xx += m.xx
		all.yy += m.yy
		all.xy += m.xy
	}
	correlation := all.xy / math.Sqrt(all.xx*all.yy)
	return all.rows >= leastRows && correlation < -0.1 && correlation*math.Sqrt(all.rows) < -3
}

// moments are running means, and sums of products about them.
type moments struct{ rows, x, y, xx, yy, xy float64 }

func (m *moments) add(x, y float64) {
	m.rows++
	dx, dy := x-m.x, y-m.y
	m.x += dx / m.rows
	m.y += dy / m.rows
	m.xx += dx * (x - m.x)
	m.yy += dy * (y - m.y)
	m.xy += dx * (y - m.y)
}
