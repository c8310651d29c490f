package cohort

import "slices"

// A cell is a count that may be hidden.
type cell struct {
	rows   int64
	hidden bool
}

func small(rows int64) bool { return rows > 0 && rows < LeastRows }

func newCell(rows int64) *cell { return &cell{rows, small(rows)} }

func (c *cell) shown() *int64 {
	if c.hidden {
		return nil
	}
	return &c.rows
}

// before reports whether c is the better one to hide. The other may be nil.
func (c *cell) before(other *cell) bool {
	return !c.hidden && c.rows > 0 && (other == nil || c.rows < other.rows)
}

// hideInLines hides cells until no hidden count follows from its line. Each line is
// cells that add up to a number which is shown, or to the last of them.
func hideInLines(lines ...[]*cell) {
	for slices.ContainsFunc(lines, hideOne) {
	}
}

// hideOne hides a line's smallest cell if its hidden ones are alone or add up to little, and reports whether it did.
func hideOne(line []*cell) bool {
	var smallest *cell
	var hidden, rows int64
	for _, c := range line {
		if c.hidden {
			hidden++
			rows += c.rows
		} else if c.before(smallest) {
			smallest = c
		}
	}
	if hidden == 0 || hidden > 1 && rows >= LeastRows || smallest == nil {
		return false
	}
	smallest.hidden = true
	return true
}

// A grid is cells by group and level.
type grid [][]*cell

func (g grid) byLevel() grid {
	levels := make(grid, len(g[0]))
	for _, group := range g {
		for level, each := range group {
			levels[level] = append(levels[level], each)
		}
	}
	return levels
}

// hide hides cells until no small count follows from the rest of the grid. A count stays unknown
// if it lies on a loop of hidden cells, around which one could be added and taken away in turn.
func (g grid) hide() {
	lines := slices.Concat(g, g.byLevel())
	hideInLines(lines...)
	for group, cells := range g {
		for level, c := range cells {
			for small(c.rows) && g.extendLoop(group, level) {
			}
		}
	}
	hideInLines(lines...)
}

// extendLoop hides one more cell if the given one is on no loop, and reports whether it did.
func (g grid) extendLoop(group, level int) bool {
	groups, levels := g.reach(group, g[group][level])
	if levels[level] {
		return false
	}
	var smallest *cell
	for i, cells := range g {
		for k, c := range cells {
			if groups[i] != levels[k] && c.before(smallest) {
				smallest = c
			}
		}
	}
	if smallest != nil {
		smallest.hidden = true
	}
	return smallest != nil
}

// reach marks the groups and levels that hidden cells, but for one, link to a group.
func (g grid) reach(from int, without *cell) (groups, levels []bool) {
	groups, levels = make([]bool, len(g)), make([]bool, len(g[0]))
	groups[from] = true
	for grown := true; grown; {
		grown = false
		for i, cells := range g {
			for k, c := range cells {
				if c.hidden && c != without && groups[i] != levels[k] {
					groups[i], levels[k] = true, true
					grown = true
				}
			}
		}
	}
	return groups, levels
}
