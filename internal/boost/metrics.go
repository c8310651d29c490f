package boost

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Metrics say how well a model fits a set of rows. Those that do not apply are nil.
type Metrics struct {
	Rows     int64    `json:"rows"`
	LogLoss  *float64 `json:"log_loss,omitempty"`
	RMSE     *float64 `json:"rmse,omitempty"`
	Accuracy *float64 `json:"accuracy,omitempty"`
	AUC      *float64 `json:"auc,omitempty"`       // for several classes, the mean of each against the rest
	AUCError float64  `json:"auc_error,omitempty"` // the most by which AUC can differ from the exact figure
}

// Global AUC comes from the weight of positive and negative rows in cells of log-odds.
const (
	scoreRange   = 16 // the cells at either end take everything beyond
	cellsPerUnit = 256
	scoreCells   = 2 * scoreRange * cellsPerUnit
)

func scoreCell(logOdds float64) int {
	return int(min(max(math.Floor(logOdds*cellsPerUnit)+scoreCells/2, 0), scoreCells-1))
}

// A tally is what a pass adds up.
type tally struct {
	loss            exactSum
	weight, correct int64
	scores          []int64 // by output, cell, and negative or positive; nil if AUC is not wanted
	gSizes, hSizes  magnitudes
}

// measure passes over a dataset. If its blocks have room for gradients, it fills them in at the given scales.
func (d *dataset) measure(m *model.Model, threads int, s scales, auc bool) *tally {
	passes := make([]pass, max(min(threads, len(d.blocks)), 1))
	for i := range passes {
		passes[i] = pass{objective: m.Objective, weightFactor: d.weights.factor(), gFactor: s.G.factor(), hFactor: s.H.factor()}
		if auc && m.Objective != model.Regression {
			passes[i].scores = make([]int64, 2*scoreCells*m.Outputs())
		}
	}
	parallel(threads, len(d.blocks), func(worker, i int) { passes[worker].run(d.blocks[i]) })
	t := &passes[0].tally
	for i := 1; i < len(passes); i++ {
		other := &passes[i].tally
		t.loss.merge(&other.loss)
		t.weight += other.weight
		t.correct += other.correct
		addInto(t.scores, other.scores)
		addInto(t.gSizes[:], other.gSizes[:])
		addInto(t.hSizes[:], other.hSizes[:])
	}
	return t
}

func (t *tally) walkMetrics(p *packer, d *dataset) {
	if d.total == 0 {
		return
	}
	width := bitsFor(d.total) + d.weights.rowBits()
	t.loss.walk(p, d.total)
	p.unsigned(&t.weight, width)
	p.unsigned(&t.correct, width)
	p.counts(t.scores, width)
}

func (t *tally) walkSizes(p *packer, gradients int64) {
	p.counts(t.gSizes[:], bitsFor(gradients))
	p.counts(t.hSizes[:], bitsFor(gradients))
}

func (t *tally) metrics(d *dataset, objective model.Objective) Metrics {
	m := Metrics{Rows: d.total}
	if t.weight == 0 {
		return m
	}
	loss := max(t.loss.value(), 0) / (float64(t.weight) * d.weights.unit())
	if objective == model.Regression {
		m.RMSE = new(math.Sqrt(loss))
		return m
	}
	m.LogLoss, m.Accuracy = &loss, new(float64(t.correct)/float64(t.weight))
	m.AUC, m.AUCError = meanAUC(slices.Collect(slices.Chunk(t.scores, 2*scoreCells)))
	return m
}

// meanAUC takes, for each class, the weights of its negative and positive rows in cells of rising score.
// Rows in one cell count as tied, and the second result is the most that this can change the first.
func meanAUC(classes [][]int64) (*float64, float64) {
	var sum, doubt, defined float64
	for _, cells := range classes {
		var negatives, positives, ordered, tied float64
		for i := 0; i < len(cells); i += 2 {
			negative, positive := float64(cells[i]), float64(cells[i+1])
			ordered += float64(positive * negatives)
			tied += float64(positive * negative)
			negatives, positives = negatives+negative, positives+positive
		}
		if pairs := negatives * positives; pairs > 0 {
			sum += (ordered + tied/2) / pairs
			doubt += tied / 2 / pairs
			defined++
		}
	}
	if defined == 0 {
		return nil, 0
	}
	return new(sum / defined), doubt / defined
}

// Evaluate measures a model on one table, given margins[output][row]. Its AUC is exact. The weight may be "".
func Evaluate(m *model.Model, t *datafile.Table, label, weight string, margins [][]float32) (Metrics, error) {
	p := Params{Label: label, Weight: weight, Objective: m.Objective}
	d := &dataset{total: int64(t.Rows)}
	if err := checkLabels(t, p); err != nil {
		return Metrics{}, err
	}
	if err := d.load(t, p, m); err != nil {
		return Metrics{}, err
	}
	for i, b := range d.blocks {
		for k := range margins {
			copy(b.margins[k], margins[k][i*blockRows:])
		}
	}
	sizes := d.weightSizes()
	d.weights = newScale(sizes.typical(), sizes.bound(), d.total)
	metrics := d.measure(m, 1, scales{}, false).metrics(d, m.Objective)
	if m.Objective != model.Regression {
		metrics.AUC, _ = meanAUC(d.exactCells(m))
	}
	return metrics, nil
}

// exactCells gives each distinct score a cell of its own.
func (d *dataset) exactCells(m *model.Model) [][]int64 {
	type scored struct {
		score    float64
		weight   int64
		positive int
	}
	byClass, probabilities, factor := make([][]scored, m.Outputs()), make([]float64, m.Outputs()), d.weights.factor()
	for _, b := range d.blocks {
		for row, y := range b.labels {
			weight := quantise(b.weight(row), factor)
			if m.Objective == model.Binary {
				byClass[0] = append(byClass[0], scored{float64(b.margins[0][row]), weight, int(y)})
				continue
			}
			model.Softmax(probabilities, b.margins, row)
			for k, q := range probabilities {
				byClass[k] = append(byClass[k], scored{q, weight, bit(int(y) == k)})
			}
		}
	}
	cells := make([][]int64, len(byClass))
	for k, rows := range byClass {
		slices.SortFunc(rows, func(a, b scored) int { return cmp.Compare(a.score, b.score) })
		for i, r := range rows {
			if i == 0 || r.score != rows[i-1].score {
				cells[k] = append(cells[k], 0, 0)
			}
			cells[k][len(cells[k])-2+r.positive] += r.weight
		}
	}
	return cells
}
