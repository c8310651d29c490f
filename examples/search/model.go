package main

import (
	"fmt"
	"math"
)

const (
	depth = 3
	// unit turns gradients into integers, whose sums are exact however they travel.
	unit = 1 << 24
)

// sumFunc replaces values by their totals over all sites.
type sumFunc func(what string, values []int64) error

// model is one point of the search. It keeps its loss, and no trees.
type model struct {
	rounds       int
	rate, lambda float64
	loss         float64 // on the rows held out at all sites
}

func (m *model) String() string { return fmt.Sprintf("rate %g, lambda %g", m.rate, m.lambda) }

func probability(margin float64) float64 { return 1 / (1 + math.Exp(-margin)) }

func (m *model) train(t *table, sum sumFunc) error {
	margins := make([]float64, len(t.rows))
	for range m.rounds {
		if err := m.addTree(t, margins, sum); err != nil {
			return err
		}
	}
	totals := make([]int64, 2)
	for row, margin := range margins {
		if heldOut(row) {
			totals[0] += int64(unit * math.Log1p(math.Exp((1-2*t.labels[row])*margin)))
			totals[1] += unit
		}
	}
	err := sum("loss", totals)
	m.loss = float64(totals[0]) / float64(totals[1])
	return err
}

// addTree grows a tree with one sum a level, and adds its leaves to the margins.
func (m *model) addTree(t *table, margins []float64, sum sumFunc) error {
	nodeOf, perNode := make([]int, len(t.rows)), t.features*bins*2
	var splits []split
	for level := range depth {
		histograms := make([]int64, perNode<<level)
		for row, node := range nodeOf {
			if heldOut(row) {
				continue
			}
			p := probability(margins[row])
			for f, bin := range t.rows[row] {
				cell := histograms[node*perNode+(f*bins+int(bin))*2:]
				cell[0] += int64(unit * (p - t.labels[row]))
				cell[1] += int64(unit * p * (1 - p))
			}
		}
		if err := sum(fmt.Sprint("level ", level), histograms); err != nil {
			return err
		}
		splits = make([]split, 1<<level)
		for node := range splits {
			splits[node] = m.bestSplit(histograms[node*perNode:][:perNode])
		}
		for row, node := range nodeOf {
			nodeOf[row] = 2 * node
			if int(t.rows[row][splits[node].feature]) > splits[node].bin {
				nodeOf[row]++
			}
		}
	}
	for row, leaf := range nodeOf {
		margins[row] += splits[leaf/2].leaves[leaf%2]
	}
	return nil
}

// split sends the rows above a bin to the second of two leaves.
type split struct {
	feature, bin int
	leaves       [2]float64
}

func (m *model) bestSplit(histogram []int64) (best split) {
	var g, h float64
	for bin := range bins {
		g, h = g+float64(histogram[2*bin])/unit, h+float64(histogram[2*bin+1])/unit
	}
	bestGain := -1.0
	for f := range len(histogram) / (2 * bins) {
		var lowG, lowH float64
		for bin := range bins {
			cell := histogram[(f*bins+bin)*2:]
			lowG, lowH = lowG+float64(cell[0])/unit, lowH+float64(cell[1])/unit
			low, high := -lowG/(lowH+m.lambda), -(g-lowG)/(h-lowH+m.lambda)
			if gain := -low*lowG - high*(g-lowG); gain > bestGain {
				best, bestGain = split{f, bin, [2]float64{m.rate * low, m.rate * high}}, gain
			}
		}
	}
	return best
}
