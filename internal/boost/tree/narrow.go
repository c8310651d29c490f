package tree

import (
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// A narrowLayout puts a bin's gradient, hessian and rows in one word, from the top down. That halves what a
// histogram takes of the cache, and a row takes one addition a feature. It needs gradients of few bits.
type narrowLayout struct{ rowBits, gShift uint }

// narrowRows is how many rows' words are made at once.
const narrowRows = 512

// narrowLayoutFor reports false if the words would have to be emptied too often to gain anything.
func narrowLayoutFor(s exactmath.Scales) (layout narrowLayout, ok bool) {
	const leastRowBits = 11
	rowBits := (63 - min(s.G.RowBits()+s.H.RowBits(), 63)) / 3
	return narrowLayout{rowBits, 2*rowBits + s.H.RowBits()}, rowBits >= leastRowBits
}

// addNarrowRows is [Learner.addRows] by way of words, which it takes empty and leaves empty.
func addNarrowRows(h *histogram, words []int64, layout narrowLayout, n *node, from, to int) {
	var values [narrowRows]int64
	held := 0
	for i := from; i < to; i++ {
		b := n.tree.round.blocks[i]
		gradients := b.Gradients[n.tree.output]
		for rows := range slices.Chunk(n.rows(i), narrowRows) {
			if held+len(rows) >= 1<<layout.rowBits {
				layout.empty(h, words)
				held = 0
			}
			layout.pack(values[:len(rows)], gradients, rows)
			accumulateWords(words, n.tree.slots, b.ByRow, len(b.ByRow)/b.Rows, values[:len(rows)], rows)
			held += len(rows)
		}
	}
	if held > 0 {
		layout.empty(h, words)
	}
}

func (layout narrowLayout) pack(values []int64, gradients []exactmath.Pair, rows []uint16) {
	gUnit, hUnit := int64(1)<<layout.gShift, int64(1)<<layout.rowBits
	for i, row := range rows {
		values[i] = gradients[row].G*gUnit + gradients[row].H*hUnit + 1
	}
}

// empty moves the words' sums into a histogram.
func (layout narrowLayout) empty(h *histogram, words []int64) {
	gShift, rowBits := layout.gShift&63, layout.rowBits&63
	sums := h.sums[:len(words)]
	for i, word := range words {
		sums[i].G += word >> gShift
		sums[i].H += word & (1<<gShift - 1) >> rowBits
	}
	for i := range h.rows {
		h.rows[i] += words[i] & (1<<rowBits - 1)
	}
	clear(words)
}

// accumulateWordsPlain adds each row's value to its bin in every slot.
func accumulateWordsPlain(words []int64, slots []slot, bins []uint8, stride int, values []int64, rows []uint16) {
	for i, row := range rows {
		rowBins := bins[int(row)*stride:][:stride]
		for _, s := range slots {
			words[s.offset+uint32(rowBins[s.feature])] += values[i]
		}
	}
}
