package boost

import (
	"fmt"
	"math"
	"slices"
	"sync"
)

// A slot places one feature's bins in a histogram. The assembly kernel knows this layout.
type slot struct{ feature, offset uint32 }

// A histogram sums one node's rows by feature and bin.
type histogram struct {
	sums []pair
	rows []int64 // nil unless leaves have a minimum number of rows
}

// maxLevelBytes is the most memory that the histograms of one level may take.
const maxLevelBytes = 8 << 30

// checkLevel refuses a level of that many nodes if it is too large. All parties come to the same answer.
func (j *job) checkLevel(depth, nodes int) error {
	bytes := nodes * j.histogramBins * 16
	if bytes <= maxLevelBytes {
		return nil
	}
	remedy := "--max-depth, --max-bins or the number of columns"
	if depth == 0 {
		remedy = "--max-bins, or the number of columns or classes"
	}
	return fmt.Errorf("the histograms at depth %d would take %.1f GiB, and the limit is %d; lower %s",
		depth, math.Ceil(float64(bytes)/(1<<30)*10)/10, maxLevelBytes>>30, remedy)
}

func (j *job) newHistogram() *histogram {
	if n := len(j.spare); n > 0 {
		h := j.spare[n-1]
		j.spare = j.spare[:n-1]
		return h
	}
	h := &histogram{sums: make([]pair, j.histogramBins)}
	if j.MinLeafRows > 1 {
		h.rows = make([]int64, j.histogramBins)
	}
	return h
}

func (h *histogram) clear() {
	clear(h.sums)
	clear(h.rows)
}

func (h *histogram) add(other *histogram) {
	for i, p := range other.sums {
		h.sums[i] = h.sums[i].plus(p)
	}
	addInto(h.rows, other.rows)
}

func (h *histogram) subtract(other *histogram) {
	for i, p := range other.sums {
		h.sums[i] = h.sums[i].minus(p)
	}
	for i, n := range other.rows {
		h.rows[i] -= n
	}
}

// accumulatePlain adds each of the rows' gradients to its bin in every slot.
func accumulatePlain(sums []pair, slots []slot, bins []uint8, stride int, gradients []pair, rows []uint16) {
	for _, row := range rows {
		p, rowBins := gradients[row], bins[int(row)*stride:][:stride]
		for _, s := range slots {
			sum := &sums[s.offset+uint32(rowBins[s.feature])]
			sum.g += p.g
			sum.h += p.h
		}
	}
}

func (h *histogram) addRows(n *node, i int, b *block) {
	rows, slots := n.rows(i, b), n.tree.slots
	accumulate(h.sums, slots, b.byRow, len(b.byRow)/b.rows, b.gradients[n.tree.output], rows)
	if h.rows == nil {
		return
	}
	for _, s := range slots {
		counts, column := h.rows[s.offset:], b.column(int(s.feature))
		for _, row := range rows {
			counts[column[row]]++
		}
	}
}

// buildHistograms gives each node the histogram of this party's rows. A large node is shared between threads.
func (j *job) buildHistograms(nodes []*node) {
	type task struct {
		node     *node
		from, to int         // blocks
		shared   *sync.Mutex // nil if the task has the node to itself
	}
	blocks, total := j.train.blocks, 0
	for _, n := range nodes {
		total += n.size()
	}
	// Below this, merging a thread's own histogram would cost more than the thread saves.
	const leastRows = 8192
	var tasks []task
	for _, n := range nodes {
		n.histogram = j.newHistogram()
		parts := 1
		if j.Threads > 1 {
			parts = max(min(n.size()/max(total/(4*j.Threads), leastRows), len(blocks)), 1)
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
	slices.SortStableFunc(tasks, func(a, b task) int { return bit(a.shared == nil) - bit(b.shared == nil) })
	for len(j.scratch) < min(j.Threads, len(tasks)) {
		j.scratch = append(j.scratch, j.newHistogram())
	}
	parallel(j.Threads, len(tasks), func(worker, i int) {
		t := tasks[i]
		h := t.node.histogram
		if t.shared != nil {
			h = j.scratch[worker]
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
func (j *job) walkHistogram(p *packer, h, parent *histogram, slots []slot, s scales) {
	gBits, hBits := s.G.rowBits(), s.H.rowBits()
	for _, slot := range slots {
		for bin, all := range j.bins[slot.feature].rowBits {
			i, rows := int(slot.offset)+bin, uint(all)
			hWidth := rows + hBits
			if parent != nil {
				hWidth = bitsFor(parent.sums[i].h)
				if rows = min(rows, hWidth); parent.rows != nil {
					rows = bitsFor(parent.rows[i])
				}
			}
			if rows == 0 {
				continue
			}
			if p.pair(&h.sums[i], rows+gBits, hWidth); h.rows != nil {
				p.unsigned(&h.rows[i], rows)
			}
		}
	}
}
