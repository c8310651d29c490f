package metric

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// AUC is the area under the ROC curve. For several classes it is the mean of each
// against the rest. Rows in one cell of [Tally.Scores] count as tied.
var AUC = &Metric{Key: "auc", Format: "AUC %.4f", of: meanAUC}

// Over all parties, the cells are ranges of log-odds.
const (
	scoreRange   = 16 // the cells at either end take everything beyond
	cellsPerUnit = 256
	scoreCells   = 2 * scoreRange * cellsPerUnit
)

// NewScores returns empty cells for [Tally.Scores].
func NewScores(outputs int) [][]int64 {
	return slices.Collect(slices.Chunk(make([]int64, outputs*2*scoreCells), 2*scoreCells))
}

// AddScore counts a row's weight for one output. Positive is 0 or 1.
func (t *Tally) AddScore(output int, logOdds float64, positive int, weight int64) {
	cell := int(min(max(math.Floor(logOdds*cellsPerUnit)+scoreCells/2, 0), scoreCells-1))
	t.Scores[output][2*cell+positive] += weight
}

// Scored is one row, as one output ranks it.
type Scored struct {
	Score    float64
	Weight   int64
	Positive int
}

// ExactCells gives each distinct score a cell of its own, for rows that are all at hand. It sorts them.
func ExactCells(rows []Scored) (cells []int64) {
	slices.SortFunc(rows, func(a, b Scored) int { return cmp.Compare(a.Score, b.Score) })
	for i, r := range rows {
		if i == 0 || r.Score != rows[i-1].Score {
			cells = append(cells, 0, 0)
		}
		cells[len(cells)-2+r.Positive] += r.Weight
	}
	return cells
}

func meanAUC(t *Tally, _ exactmath.Scale) (value, doubt float64, defined bool) {
	var classes float64
	for _, cells := range t.Scores {
		var negatives, positives, ordered, tied float64
		for i := 0; i < len(cells); i += 2 {
			negative, positive := float64(cells[i]), float64(cells[i+1])
			ordered += float64(positive * negatives)
			tied += float64(positive * negative)
			negatives += negative
			positives += positive
		}
		pairs := negatives * positives
		if pairs > 0 {
			value += (ordered + tied/2) / pairs
			doubt += tied / 2 / pairs
			classes++
		}
	}
	return value / classes, doubt / classes, classes > 0
}
