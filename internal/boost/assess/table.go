package assess

import (
	"cmp"
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
)

// A table sums rows by range of score.
type table struct {
	Scored
	rows   int64
	scores []*ranges // by output
	times  *ranges   // only for Cox
	cells  [][]cell  // by output and range of score
	ranks  ranks
	risks  [][]exactmath.Sum // only for Cox: by range of time and of score
}

// A cell holds weighted sums.
type cell struct {
	rows                        int64
	weight, predicted, observed exactmath.Sum
}

// ranks are quantised weights, by range of score and then negative or positive. They have
// a slice for each output of a classifier, or for Cox one for each range of time.
type ranks [][]int64

// An outcome is one row, as one output sees it.
type outcome struct {
	score, predicted, observed float64
	output                     int
}

// outcomes visits each output of a row. The buffer has room for one value of each.
func (t *table) outcomes(s *block.State, row int, buffer []float64, visit func(outcome)) {
	margin, label := s.Margins[0][row], float64(s.Labels[row])
	o := outcome{score: float64(margin - t.Model.BaseMargin()), predicted: float64(margin), observed: label}
	switch t.Model.Objective {
	case model.Multiclass:
		const tiny = 1e-16
		model.Softmax(buffer, s.Margins, row)
		for k, p := range buffer {
			visit(outcome{exactmath.Log((p + tiny) / (1 - p + tiny)), p, float64(exactmath.Bit(k == int(label))), k})
		}
		return
	case model.Binary:
		o.predicted = model.Sigmoid(margin)
	case model.Poisson, model.Tweedie:
		o.predicted = model.Rate(margin) * s.Exposure(row)
	case model.Cox:
		o.predicted, o.observed = model.Rate(margin), float64(s.Events[row])
	}
	visit(o)
}

func (t *table) each(visit func(s *block.State, row int, o outcome)) {
	buffer := make([]float64, t.Model.Outputs())
	for _, s := range t.States {
		for row := range s.Rows {
			t.outcomes(s, row, buffer, func(o outcome) { visit(s, row, o) })
		}
	}
}

func tabulate(scored Scored, rows int64, sum sum) (*table, error) {
	t := &table{Scored: scored, rows: rows}
	if err := t.findRanges(sum); err != nil {
		return nil, err
	}
	for _, r := range t.scores {
		t.cells = append(t.cells, make([]cell, r.count))
	}
	t.ranks = t.newRanks()
	if t.times != nil {
		for range t.times.count {
			t.risks = append(t.risks, make([]exactmath.Sum, t.scores[0].count))
		}
	}
	t.each(func(s *block.State, row int, o outcome) {
		c, w := &t.cells[o.output][t.scores[o.output].find(o.score)], s.Weight(row)
		c.rows++
		c.weight.Add(w)
		c.predicted.Add(w * o.predicted)
		c.observed.Add(w * o.observed)
		if t.ranks != nil {
			slice, cell, weight := t.rank(s, row, o)
			t.ranks[slice][cell] += weight
		}
		if t.times != nil {
			const steps = 32 // a row may be alone in this sum, which must not show its exact score
			t.risks[t.times.find(float64(s.Labels[row]))][t.scores[0].find(o.score)].Add(w * exactmath.Exp(math.Round(o.score*steps)/steps))
		}
	})
	err := sum(func(p *aggregate.Packer) {
		for _, cells := range t.cells {
			for i := range cells {
				c := &cells[i]
				p.Unsigned(&c.rows, exactmath.BitsFor(rows))
				p.Sum(&c.weight, rows)
				p.Sum(&c.predicted, rows)
				p.Sum(&c.observed, rows)
			}
		}
		for _, cells := range t.ranks {
			p.Counts(cells, exactmath.BitsFor(rows)+t.Set.Weights.RowBits())
		}
		for _, risks := range t.risks {
			for i := range risks {
				p.Sum(&risks[i], rows)
			}
		}
	})
	return t, err
}

func (t *table) findRanges(sum sum) error {
	most := max(min(100, 500/t.Model.Outputs()), 10)
	for range t.Model.Outputs() {
		t.scores = append(t.scores, newRanges())
	}
	all := t.scores
	if t.Model.Objective == model.Cox {
		most = 40 // its table has two dimensions
		t.times = newRanges()
		all = []*ranges{t.scores[0], t.times}
	}
	t.each(func(s *block.State, row int, o outcome) {
		t.scores[o.output].add(o.score)
		if t.times != nil {
			t.times.add(float64(s.Labels[row]))
		}
	})
	err := sum(func(p *aggregate.Packer) {
		for _, r := range all {
			r.walk(p, t.rows)
		}
	})
	for _, r := range all {
		err = cmp.Or(err, r.cut(t.rows, most))
	}
	return err
}

func (t *table) classifies() bool {
	_, ok := objective.Of(t.Model).(objective.Ranker)
	return ok
}

func (t *table) newRanks() (r ranks) {
	switch {
	case t.times != nil:
		for range t.times.count {
			r = append(r, make([]int64, 2*t.scores[0].count))
		}
	case t.classifies():
		for _, scores := range t.scores {
			r = append(r, make([]int64, 2*scores.count))
		}
	}
	return r
}

// rank returns a row's place in the ranks, and its quantised weight.
func (t *table) rank(s *block.State, row int, o outcome) (slice, cell int, weight int64) {
	slice = o.output
	if t.times != nil {
		slice = t.times.find(float64(s.Labels[row]))
	}
	return slice, 2*t.scores[o.output].find(o.score) + int(o.observed), exactmath.Quantise(s.Weight(row), t.Set.Weights.Factor())
}
