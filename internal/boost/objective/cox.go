package objective

import (
	"math"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// cox is the partial likelihood of proportional hazards, with Efron's treatment of ties.
// It can pass over rows only once [RiskSets] has filled it in.
type cox struct {
	hazards         []hazard // by cell of time, for a censored row and for an event
	mean, deviation float64  // of the margins
}

// A hazard is what a row needs of the risk sets that it is in. The arrays are for a censored row and for an event.
type hazard struct {
	cumulative, squared [2]float64
	logRisk             float64 // the mean logarithm of the risk sets of the events at this time
}

// maxTies is the most steps in which tied events leave their risk set. More leave it in equal groups.
const maxTies = 256

// efron returns one time's own part of the hazard, given the risk of all who reach it and of its events.
func efron(atRisk, eventRisk, eventWeight float64, events int64) (h hazard) {
	steps := float64(min(events, maxTies))
	for step := 0.0; step < steps; step++ {
		gone := (step+0.5)/steps - 0.5/float64(events)
		risk := atRisk - float64(gone*eventRisk)
		h.logRisk += exactmath.Log(risk) / steps
		for event, present := range [2]float64{1, 1 - gone} {
			share := present / risk
			part := float64(eventWeight / steps * share)
			h.cumulative[event] += part
			h.squared[event] += float64(part * share)
		}
	}
	return h
}

// maxLogRisk holds a row's risk within 2^±riskBits, so that its sums are short.
const (
	maxLogRisk = 30
	riskBits   = 44
)

func logRisk(margin float32) float64 { return float64(min(max(margin, -maxLogRisk), maxLogRisk)) }

// coxWeight is a row's quantised weight. No row with any weight is left out of its own risk set.
func coxWeight(b *block.State, row int, factor float64) int64 {
	w := b.Weight(row)
	return max(exactmath.Quantise(w, factor), int64(exactmath.Bit(w > 0)))
}

func (cox) Metrics() []*metric.Metric { return []*metric.Metric{metric.CoxLoss, metric.Concordance} }

func (cox) MaxStep() float64 { return logStep }

// BaseSums gives the weight of the events.
func (cox) BaseSums(rows *block.Set, _ int) []exactmath.Sum {
	sums := make([]exactmath.Sum, 1)
	for _, b := range rows.Blocks {
		for row, event := range b.Events {
			sums[0].Add(b.Weight(row) * float64(event))
		}
	}
	return sums
}

func (cox) Base(sums []exactmath.Sum) (float32, []float32, bool) {
	return 1, []float32{0}, sums[0].Value() > 0
}

// NextScales bounds a row's expected events, which bound its gradient and hessian. They were at most
// its gradient and weight together, and its risk and that of its risk sets have each moved since.
func (cox) NextScales(last *Pass, trees []model.Tree, rows *block.Set, bits int) exactmath.Scales {
	expected := math.Ldexp(1, last.GSizes.Bound()) + math.Ldexp(1, rows.Weights.Bound)
	bound := exponentAbove(expected * exactmath.Exp(2*largestMove(trees)))
	return exactmath.Scales{G: last.GSizes.ScaleTo(bits, bound, rows.Total), H: last.HSizes.ScaleTo(bits, bound, rows.Total)}
}

func (c cox) run(p *Pass, b *block.State) {
	for row, margin := range b.Margins[0] {
		weight, event := coxWeight(b, row, p.weightFactor), int(b.Events[row])
		if weight == 0 {
			continue
		}
		w, h := float64(weight)/p.weightFactor, &c.hazards[b.TimeCells[row]]
		if event == 1 {
			p.Weight += weight
			p.Loss.Add(w * (h.logRisk - logRisk(margin)))
		}
		if p.Risks != nil {
			p.AddRisk(b.TimeCells[row], (float64(margin)-c.mean)/c.deviation, event, weight)
		}
		if b.Gradients != nil {
			risk := w * exactmath.Exp(logRisk(margin))
			expected := float64(risk * h.cumulative[event])
			curvature := expected - float64(risk*risk*h.squared[event])
			p.gradient(&b.Gradients[0][row], expected-float64(w*float64(event)), max(curvature, w*minHessian))
		}
	}
}

// ExactSurvival measures a Cox model on rows that are all at hand, with no grid of times or of risks.
func ExactSurvival(states []*block.State) metric.Report {
	var rows []metric.Subject
	for _, b := range states {
		for row, margin := range b.Margins[0] {
			time, event := b.Survival(row)
			rows = append(rows, metric.Subject{Time: time, Margin: margin, Event: event, Weight: b.Weight(row)})
		}
	}
	groups := metric.ByTime(rows)
	var atRisk, loss, weight float64
	for _, group := range groups {
		var eventRisk, eventWeight float64
		var events int64
		for _, s := range group {
			risk := s.Weight * exactmath.Exp(logRisk(s.Margin))
			atRisk += risk
			if s.Event && s.Weight > 0 {
				events++
				eventRisk += risk
				eventWeight += s.Weight
				loss -= s.Weight * logRisk(s.Margin)
			}
		}
		loss += eventWeight * efron(atRisk, eventRisk, eventWeight, events).logRisk
		weight += eventWeight
	}
	report := metric.Report{Rows: int64(len(rows))}
	if weight > 0 {
		report.Values = append(report.Values, metric.Value{Metric: metric.CoxLoss, Value: loss / weight})
	}
	value, defined := metric.ExactConcordance(groups)
	if defined {
		report.Values = append(report.Values, metric.Value{Metric: metric.Concordance, Value: value})
	}
	return report
}
