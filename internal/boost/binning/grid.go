package binning

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A grid finds one feature's bins from counts alone, so that no value of a row is ever sent.
//
// Each float32 maps to a 32-bit key of the same order. The grid starts with a cell for each value of the
// key's top 12 bits. The parties sum their counts, divide the fullest cells by the next 4 bits, and sum again.
type grid struct {
	cells  []cell
	counts []int64 // global, but for those from fresh on, which await their sum
	fresh  int
	depth  int // of the deepest cell
}

// A cell leads a key to cells[first + key>>shift&mask]. An undivided cell has mask 0, and leads to itself.
type cell struct {
	first       uint32
	low         uint32 // its smallest key
	shift, mask uint8
	free        uint8 // how many bits of the key it leaves open
	bin         uint8
}

const (
	topBits      = 12
	divideBits   = 4
	gridRounds   = 1 + (32-topBits)/divideBits
	privacyFloor = 10 // a cell with no more rows than this is never divided
	nanCells     = 8  // at either end of the top level
)

func newGrid() *grid {
	g := &grid{cells: make([]cell, 0, 1<<topBits)}
	g.addCells(0, 1<<topBits, 32-topBits)
	return g
}

func (g *grid) addCells(low uint32, n int, free uint8) {
	for i := range uint32(n) {
		g.cells = append(g.cells, cell{first: uint32(len(g.cells)), low: low + i<<free, free: free})
	}
	g.counts = append(g.counts, make([]int64, n)...)
}

// locate sets the cell of each value. It goes level by level, which needs no branch and lets the loads overlap.
func (g *grid) locate(found []uint32, values []float32) []uint32 {
	found = found[:len(values)]
	for i, v := range values {
		found[i] = exactmath.Key(v) >> (32 - topBits)
	}
	cells := g.cells
	for range g.depth {
		for i, v := range values {
			c := &cells[found[i]]
			found[i] = c.first + exactmath.Key(v)>>(c.shift&31)&uint32(c.mask)
		}
	}
	return found
}

// count adds this party's values to the fresh cells.
func (g *grid) count(chunks [][]float32) {
	if g.fresh == len(g.cells) {
		return
	}
	counts := make([]int64, len(g.cells))
	var found [frame.ChunkRows]uint32
	for _, chunk := range chunks {
		for _, i := range g.locate(found[:], chunk) {
			counts[i]++
		}
	}
	exactmath.AddInto(g.counts[g.fresh:], counts[g.fresh:])
}

// walk visits the fresh counts, none of which can exceed that of the cell that it came from.
func (g *grid) walk(p *aggregate.Packer, rows int64) {
	if g.fresh == 0 {
		p.Counts(g.counts, exactmath.BitsFor(rows))
		return
	}
	for i, c := range g.cells[:g.fresh] {
		if int(c.first) >= g.fresh {
			p.Counts(g.counts[c.first:][:1<<divideBits], exactmath.BitsFor(g.counts[i]))
		}
	}
}

// eachLeaf visits the undivided cells that can hold a number, in order.
func (g *grid) eachLeaf(visit func(i uint32)) {
	var descend func(first, n uint32)
	descend = func(first, n uint32) {
		for i := first; i < first+n; i++ {
			if g.cells[i].mask == 0 {
				visit(i)
			} else {
				descend(g.cells[i].first, 1<<divideBits)
			}
		}
	}
	descend(nanCells, 1<<topBits-2*nanCells)
}

func (g *grid) filled() (cells []uint32, rows int64) {
	g.eachLeaf(func(i uint32) {
		if n := g.counts[i]; n != 0 {
			cells, rows = append(cells, i), rows+n
		}
	})
	return cells, rows
}

// divide divides the fullest cells, and reports whether there were any.
func (g *grid) divide(bins int) bool {
	if g.fresh == len(g.cells) {
		return false // no count has changed since it last found none
	}
	g.fresh = len(g.cells)
	full, rows := g.filled()
	floor := int64(privacyFloor)
	if len(full) > bins {
		floor = max(floor, rows/int64(4*bins))
	}
	full = slices.DeleteFunc(full, func(i uint32) bool { return g.counts[i] <= floor || g.cells[i].free == 0 })
	slices.SortStableFunc(full, func(a, b uint32) int { return cmp.Compare(g.counts[b], g.counts[a]) })
	for _, i := range full[:min(len(full), bins)] {
		c := &g.cells[i]
		c.first = uint32(len(g.cells))
		c.shift = c.free - divideBits
		c.mask = 1<<divideBits - 1
		g.depth = max(g.depth, (32-topBits-int(c.shift))/divideBits)
		g.addCells(c.low, 1<<divideBits, c.shift)
	}
	return len(full) > 0
}

// cut groups the cells into at most that many bins of like size. It returns each bin's lowest value and
// its rows. A cell that could fill a bin gets one to itself, and leaves the other bins to the remaining rows.
func (g *grid) cut(bins int) (edges []float32, rows []int64) {
	filled, total := g.filled()
	share, left := total, total
	for len(filled) > bins {
		left = 0
		for _, i := range filled {
			left += min(g.counts[i], share)
		}
		next := (left + int64(bins) - 1) / int64(bins)
		if next >= share {
			break
		}
		share = next
	}

	edges, rows = []float32{-math.MaxFloat32}, []int64{0}
	var held int64 // the current bin's rows, with no cell counted for more than a share
	g.eachLeaf(func(i uint32) {
		if weight := min(g.counts[i], share); weight > 0 {
			open := int64(bins - len(edges) + 1)
			if held > 0 && open > 1 && (len(filled) <= bins || weight == share || (2*held+weight)*open > 2*left) {
				edges, rows = append(edges, exactmath.FromKey(g.cells[i].low)), append(rows, 0)
				left, held = left-held, 0
			}
			held += weight
			rows[len(rows)-1] += g.counts[i]
		}
		g.cells[i].bin = uint8(len(edges) - 1)
	})
	for i := range nanCells {
		g.cells[i].bin, g.cells[1<<topBits-1-i].bin = uint8(len(edges)), uint8(len(edges))
	}
	return edges, rows
}

// assign sets the bin of each value, once the grid is cut. A missing value gets the bin after the last.
func (g *grid) assign(bins []uint8, values []float32) {
	var found [frame.ChunkRows]uint32
	for row, i := range g.locate(found[:], values) {
		bins[row] = g.cells[i].bin
	}
}
