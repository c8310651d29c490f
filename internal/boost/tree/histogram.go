package tree

import (
	"math"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A slot places one feature's bins in a histogram. The assembly kernel knows this layout.
type slot struct{ feature, offset uint32 }

// A histogram sums one node's rows by feature and bin.
type histogram struct {
	sums []exactmath.Pair
	rows []int64 // nil unless leaves have a minimum number of rows, or bins are merged, so that their own totals bound nothing
}

func (l *Learner) newHistogram() *histogram {
	if n := len(l.spare); n > 0 {
		h := l.spare[n-1]
		l.spare = l.spare[:n-1]
		return h
	}
	h := &histogram{sums: make([]exactmath.Pair, l.histogramBins)}
	if l.params.MinLeafRows > 1 || l.params.Pipeline {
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

// accumulatePlain adds each of the rows' gradients to its bin in every slot, with extra added to each hessian.
func accumulatePlain(sums []exactmath.Pair, slots []slot, bins []uint8, stride int, gradients []exactmath.Pair, rows []uint16, extra int64) {
	for _, row := range rows {
		p, rowBins := gradients[row], bins[int(row)*stride:][:stride]
		for _, s := range slots {
			sum := &sums[s.offset+uint32(rowBins[s.feature])]
			sum.G += p.G
			sum.H += p.H + extra
		}
	}
}

// addRows adds a node's rows in some blocks.
func (l *Learner) addRows(h *histogram, worker int, n *node, from, to int) {
	layout, narrow := narrowLayoutFor(n.tree.round.scales)
	if !narrow {
		addWideRows(h, n, from, to)
		return
	}
	if l.words[worker] == nil {
		l.words[worker] = make([]int64, l.histogramBins)
	}
	addNarrowRows(h, l.words[worker], layout, n, from, to)
}

// addWideRows is [Learner.addRows] for gradients of any width.
//
// Counting rows in a pass of their own would nearly double the time. So each row adds 1 to the top bits
// of its bin's hessian, which the sum cannot reach, and those are moved out before they can overflow.
func addWideRows(h *histogram, n *node, from, to int) {
	const leastCountBits = 9 // with fewer, moving them out would take longer than that pass
	slots, shift := n.tree.slots, exactmath.BitsFor(int64(n.size()))+n.tree.round.scales.H.RowBits()
	packed := h.rows != nil && shift <= 64-leastCountBits
	extra, room := int64(0), math.MaxInt
	if packed {
		extra, room = 1<<shift, int(uint64(math.MaxUint64)>>max(shift, 1))
	}
	held := 0
	for i := from; i < to; i++ {
		b := n.tree.round.blocks[i]
		for rows := range slices.Chunk(n.rows(i), min(room, block.MaxRows)) {
			if len(rows) > room-held {
				h.moveCounts(shift)
				held = 0
			}
			accumulate(h.sums, slots, b.ByRow, len(b.ByRow)/b.Rows, b.Gradients[n.tree.output], rows, extra)
			held += len(rows)
			if h.rows != nil && !packed {
				h.count(slots, b, rows)
			}
		}
	}
	if packed && held > 0 {
		h.moveCounts(shift)
	}
}

func (h *histogram) moveCounts(shift uint) {
	shift &= 63
	rows := h.rows[:len(h.sums)]
	for i := range h.sums {
		both := h.sums[i].H
		rows[i] += int64(uint64(both) >> shift)
		h.sums[i].H = both & (1<<shift - 1)
	}
}

func (h *histogram) count(slots []slot, b *block.State, rows []uint16) {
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
		l.histogramsInUse++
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
	for len(tasks) > len(nodes) && len(l.scratch) < min(l.threads, len(tasks)) {
		l.scratch = append(l.scratch, l.newHistogram())
	}
	parallel.For(l.threads, len(tasks), func(worker, i int) {
		t := tasks[i]
		h := t.node.histogram
		if t.shared != nil {
			h = l.scratch[worker]
		}
		h.clear()
		l.addRows(h, worker, t.node, t.from, t.to)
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
				if parent.sums[i].H == 0 {
					continue
				}
				hWidth = exactmath.BitsFor(parent.sums[i].H)
				rows = min(rows, hWidth)
				if parent.rows != nil {
					rows = exactmath.BitsFor(parent.rows[i])
				}
			}
			switch {
			case rows == 0:
			case h.rows == nil:
				p.Pair(&h.sums[i], rows+gBits, hWidth)
			default:
				p.CountedPair(&h.sums[i], &h.rows[i], rows+gBits, hWidth, rows)
			}
		}
	}
}
