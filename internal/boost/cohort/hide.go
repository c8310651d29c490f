package cohort

import "slices"

// A cell is a count that may be hidden.
type cell struct {
	rows   int64
	hidden bool
}

func newCell(rows int64) *cell { return &cell{rows, rows > 0 && rows < LeastRows} }

func (c *cell) shown() *int64 {
	if c.hidden {
		return nil
	}
	return &c.rows
}

// hideMore hides cells until no small count follows from the rest. Each line is
// cells that add up to a number which is shown, or to the last of them.
func hideMore(lines [][]*cell) {
	for slices.ContainsFunc(lines, hideOne) {
	}
}

// hideOne hides a line's smallest cell if its hidden ones are alone or add up to little, and reports whether it did.
func hideOne(line []*cell) bool {
	var smallest *cell
	var hidden, rows int64
	for _, c := range line {
		switch {
		case c.hidden:
			hidden++
			rows += c.rows
		case c.rows > 0 && (smallest == nil || c.rows < smallest.rows):
			smallest = c
		}
	}
	if hidden == 0 || hidden > 1 && rows >= LeastRows || smallest == nil {
		return false
	}
	smallest.hidden = true
	return true
}

// cells returns a column's counts by group and level, with the total of all groups last.
func (c *column) cells() [][]*cell {
	var byGroup [][]*cell
	for _, counts := range append(slices.Clone(c.counts), totals(c.counts)) {
		var group []*cell
		for _, n := range counts {
			group = append(group, newCell(n))
		}
		byGroup = append(byGroup, group)
	}
	byLevel := make([][]*cell, len(byGroup[0]))
	for _, group := range byGroup {
		for level, each := range group {
			byLevel[level] = append(byLevel[level], each)
		}
	}
	if c.Categorical {
		hideMore(slices.Concat(byGroup, byLevel))
		return byGroup
	}
	// The number of values is not shown. Hiding it stands for hiding their figures.
	present, missing := byLevel[0], byLevel[1]
	hideMore([][]*cell{present})
	for i, each := range present {
		missing[i].hidden = missing[i].hidden || each.hidden
	}
	hideMore([][]*cell{missing})
	return byGroup
}

// unusual returns, for each group and for all, the values other than the median. In a column of 0 and 1
// the mean gives their number away, so hiding that number stands for hiding the mean.
func (c *column) unusual() (cells []*cell) {
	for group := range c.samples {
		cells = append(cells, new(cell))
		if s := c.sample(group); s != nil {
			cells[group] = newCell(s.unusual)
		}
	}
	hideMore([][]*cell{cells})
	return cells
}

// sample takes a lone group for all rows.
func (c *column) sample(group int) *sample {
	if len(c.counts) == 1 {
		return c.samples[1]
	}
	return c.samples[group]
}

// summarise returns a summary for each group, and last one for all.
func summarise(columns []*column, groupRows []int64) []Summary {
	var all int64
	summaries := make([]Summary, len(groupRows)+1)
	for i, rows := range groupRows {
		summaries[i].Rows = newCell(rows).shown()
		all += rows
	}
	summaries[len(groupRows)].Rows = newCell(all).shown()
	for _, c := range columns {
		unusual := c.unusual()
		for i, cells := range c.cells() {
			summaries[i].Columns = append(summaries[i].Columns, c.describe(i, cells, unusual[i]))
		}
	}
	return summaries
}

func (c *column) describe(group int, cells []*cell, unusual *cell) Column {
	described := Column{Name: c.Name, Kind: Numbers, Missing: cells[len(cells)-1].shown()}
	s := c.sample(group)
	switch {
	case c.Categorical:
		described.Kind = Categories
		for i, name := range append(slices.Clone(c.Categories), "") {
			described.Categories = append(described.Categories, Category{name, cells[i].shown()})
		}
	case c.withheld > 0:
		described.Kind = Withheld
	case s != nil && !cells[0].hidden:
		described.Quartiles = s.quartileValues()
		if !unusual.hidden {
			described.Mean, described.Deviation = new(s.mean()), new(s.deviation())
		}
	}
	return described
}
