package tree

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/binning"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A slot places one feature's bins in a histogram. The assembly kernel knows this layout.
type slot struct{ feature, offset uint32 }

// A histogram sums one node's rows by feature and bin.
type histogram struct {
	sums []exactmath.Pair
	rows []int64 // nil unless leaves have a minimum number of rows
}

// maxLevelBytes is the most memory that the histograms of one level may take.
const maxLevelBytes = 8 << 30

// CheckLevel refuses a level of that many nodes if it is too large. All parties come to the same answer.
func CheckLevel(p params.Params, bins []binning.Bins, depth, nodes int) error {
	bytes := 0
	for _, feature := range bins {
		bytes += nodes * len(feature.Rows) * 16
	}
	if bytes <= maxLevelBytes {
		return nil
	}
	remedy := "{max-depth}, {max-bins} or the number of columns"
	if depth == 0 {
		remedy = "{max-bins}, or the number of columns or classes"
	}
	return fmt.Errorf("the histograms at depth %d would take %.1f GiB, and the limit is %d; lower %s",
		depth, math.Ceil(float64(bytes)/(1<<30)*10)/10, maxLevelBytes>>30, p.Text(remedy))
}

func (l *Learner) newHistogram() *histogram {
	if n := len(l.spare); n > 0 {
		h := l.spare[n-1]
		l.spare = l.spare[:n-1]
		return h
	}
	h := &histogram{sums: make([]exactmath.Pair, l.histogramBins)}
	if l.params.MinLeafRows > 1 {
		h.rows = make([]int64, l.histogramBins)
	}
	return h
}

func (h *histogram) clear() {
	clear(h.sums)
	clear(h.rows)
}

func (h *histogram) add(other *histogram) {
	for i, p := range other.sums {
		h.sums[i] = h.sums[i].Plus(p)
	}
	exactmath.AddInto(h.rows, other.rows)
}

func (h *histogram) subtract(other *histogram) {
	for i, p := range other.sums {
		h.sums[i] = h.sums[i].Minus(p)
	}
	for i, n := range other.rows {
		h.rows[i] -= n
	}
}

// accumulatePlain adds each of the rows' gradients to its bin in every slot.
func accumulatePlain(sums []exactmath.Pair, slots []slot, bins []uint8, stride int, gradients []exactmath.Pair, rows []uint16) {
	for _, row := range rows {
		p, rowBins := gradients[row], bins[int(row)*stride:][:stride]
		for _, s := range slots {
			sum := &sums[s.offset+uint32(rowBins[s.feature])]
			sum.G += p.G
			sum.H += p.H
		}
	}
}

func (h *histogram) addRows(n *node, i int, b *block.State) {
	rows, slots := n.rows(i, b), n.tree.slots
	accumulate(h.sums, slots, b.ByRow, len(b.ByRow)/b.Rows, b.Gradients[n.tree.output], rows)
	if h.rows == nil {
		return
	}
	for _, s := range slots {
		counts, column := h.rows[s.offset:], b.Column(int(s.feature))
		for _, row := range rows {
			counts[column[row]]++
		}
	}
}

// buildHistograms gives each node the histogram of this party's rows. A large node is shared between threads.
func (l *Learner) buildHistograms(nodes []*node) {
	type task struct {
		node     *node
		from, to int         // blocks
		shared   *sync.Mutex // nil if the task has the node to itself
	}
	blocks, total := l.blocks, 0
	for _, n := range nodes {
		total += n.size()
	}
	// Below this, merging a thread's own histogram would cost more than the thread saves.
	const leastRows = 8192
	var tasks []task
	for _, n := range nodes {
		n.histogram = l.newHistogram()
		parts := 1
		if l.threads > 1 {
			parts = max(min(n.size()/max(total/(4*l.threads), leastRows), len(blocks)), 1)
		}
		var shared *sync.Mutex
		if parts > 1 {
			shared = new(sync.Mutex)
			n.histogram.clear()
		}
		for part := range parts {
			tasks = append(tasks, task{n, part * len(blocks) / parts, (part + 1) * len(blocks) / parts, shared})
		}
	}
	slices.SortStableFunc(tasks, func(a, b task) int { return exactmath.Bit(a.shared == nil) - exactmath.Bit(b.shared == nil) })
	for len(l.scratch) < min(l.threads, len(tasks)) {
		l.scratch = append(l.scratch, l.newHistogram())
	}
	parallel.For(l.threads, len(tasks), func(worker, i int) {
		t := tasks[i]
		h := t.node.histogram
		if t.shared != nil {
			h = l.scratch[worker]
		}
		h.clear()
		for b := t.from; b < t.to; b++ {
			h.addRows(t.node, b, blocks[b])
		}
		if t.shared != nil {
			t.shared.Lock()
			t.node.histogram.add(h)
			t.shared.Unlock()
		}
	})
}

// walkHistogram visits a node's bins, each at the width that its global sum can need. All parties know how
// many rows a bin has in all, and the parent's sums, which bound the node's. A bin that must be empty takes no bits.
func (l *Learner) walkHistogram(p *aggregate.Packer, h, parent *histogram, slots []slot, s exactmath.Scales) {
	gBits, hBits := s.G.RowBits(), s.H.RowBits()
	for _, slot := range slots {
		for bin, all := range l.rowBits[slot.feature] {
			i, rows := int(slot.offset)+bin, uint(all)
			hWidth := rows + hBits
			if parent != nil {
				hWidth = exactmath.BitsFor(parent.sums[i].H)
				rows = min(rows, hWidth)
				if parent.rows != nil {
					rows = exactmath.BitsFor(parent.rows[i])
				}
			}
			if rows == 0 {
				continue
			}
			p.Pair(&h.sums[i], rows+gBits, hWidth)
			if h.rows != nil {
				p.Unsigned(&h.rows[i], rows)
			}
		}
	}
}
