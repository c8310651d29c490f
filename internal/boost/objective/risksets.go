package objective

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// RiskSets are the sums that a Cox model needs of all parties' rows before it can measure one party's.
type RiskSets struct {
	rows    *block.Set
	states  []*block.State
	threads int
	ranks   bool

	cells            []timeCell
	margins, squares exactmath.Sum // only for ranks
}

// A timeCell sums the rows that end in one cell of the grid of times. Weights are quantised.
type timeCell struct {
	risks               [2]exactmath.Sum // of the censored rows, and of the events
	events, eventWeight int64
}

// NewRiskSets adds up this party's rows. With ranks, it prepares for the concordance too.
func NewRiskSets(rows *block.Set, states []*block.State, ranks bool, threads int) *RiskSets {
	parts := make([]RiskSets, max(min(threads, len(states)), 1))
	for i := range parts {
		parts[i] = RiskSets{rows: rows, states: states, threads: threads, ranks: ranks, cells: make([]timeCell, len(rows.TimeRows))}
	}
	parallel.For(threads, len(states), func(worker, i int) { parts[worker].add(states[i]) })
	for i := 1; i < len(parts); i++ {
		parts[0].merge(&parts[i])
	}
	return &parts[0]
}

func (r *RiskSets) add(b *block.State) {
	factor := r.rows.Weights.Factor()
	for row, margin := range b.Margins[0] {
		weight, event := coxWeight(b, row, factor), int(b.Events[row])
		c := &r.cells[b.TimeCells[row]]
		c.risks[event].Add(float64(weight) * exactmath.Exp(logRisk(margin)))
		if event == 1 && weight > 0 {
			c.events++
			c.eventWeight += weight
		}
		if r.ranks && weight > 0 {
			r.margins.Add(float64(margin))
			r.squares.Add(float64(margin) * float64(margin))
		}
	}
}

func (r *RiskSets) merge(other *RiskSets) {
	for i := range r.cells {
		c, theirs := &r.cells[i], &other.cells[i]
		for event := range c.risks {
			exactmath.AddInto(c.risks[event][:], theirs.risks[event][:])
		}
		c.events += theirs.events
		c.eventWeight += theirs.eventWeight
	}
	exactmath.AddInto(r.margins[:], other.margins[:])
	exactmath.AddInto(r.squares[:], other.squares[:])
}

// Walk visits the sums, to add the other parties'.
func (r *RiskSets) Walk(p *aggregate.Packer) {
	weightBits := r.rows.Weights.RowBits()
	for i, rows := range r.rows.TimeRows {
		c := &r.cells[i]
		for event := range c.risks {
			p.SumWithin(&c.risks[event], rows, -riskBits, riskBits+int(weightBits))
		}
		p.Unsigned(&c.events, exactmath.BitsFor(rows))
		p.Unsigned(&c.eventWeight, exactmath.BitsFor(rows)+weightBits)
	}
	if r.ranks {
		p.Sum(&r.margins, r.rows.Total)
		p.Sum(&r.squares, r.rows.Total)
	}
}

// Measure is [Measure] for Cox, once the risk sets have been summed.
func (r *RiskSets) Measure(s exactmath.Scales) *Pass {
	const leastVariance = 1e-12
	rows := float64(max(r.rows.Total, 1))
	o := cox{hazards: r.hazards(), mean: r.margins.Value() / rows}
	o.deviation = math.Sqrt(max(r.squares.Value()/rows-float64(o.mean*o.mean), leastVariance))
	return measure(o, 1, r.rows, r.states, s, r.ranks, r.threads)
}

func (r *RiskSets) hazards() []hazard {
	hazards, unit := make([]hazard, len(r.cells)), r.rows.Weights.Unit()
	atRisk := 0.0
	for i := range slices.Backward(hazards) {
		c := &r.cells[i]
		eventRisk := float64(c.risks[1].Value() * unit)
		atRisk += float64(c.risks[0].Value()*unit) + eventRisk
		hazards[i] = efron(atRisk, eventRisk, float64(c.eventWeight)*unit, c.events)
	}
	// A row was at risk through all earlier cells, as a censored one is through its own.
	for i := 1; i < len(hazards); i++ {
		for event := range 2 {
			hazards[i].cumulative[event] += hazards[i-1].cumulative[0]
			hazards[i].squared[event] += hazards[i-1].squared[0]
		}
	}
	return hazards
}
