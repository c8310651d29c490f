package cohort

import (
	"math"
	"slices"
	"strconv"
)

// cells returns a column's counts by group and level, with the total of all groups last.
func (c *column) cells() grid {
	var byGroup grid
	for _, counts := range append(slices.Clone(c.counts), totals(c.counts)) {
		var group []*cell
		for level, n := range counts {
			each := newCell(n)
			// The other parties' count would follow from this party's and the pooled one.
			each.hidden = each.hidden || c.pooled != nil && !c.pooled[level].hidden && small(c.pooled[level].rows-n)
			group = append(group, each)
		}
		byGroup = append(byGroup, group)
	}
	if c.Categorical {
		byGroup.hide()
		return byGroup
	}
	// The number of values is not shown. Hiding it stands for hiding their figures.
	byLevel := byGroup.byLevel()
	present, missing := byLevel[0], byLevel[1]
	hideInLines(present)
	for i, each := range present {
		missing[i].hidden = missing[i].hidden || each.hidden
	}
	hideInLines(missing)
	return byGroup
}

// unusual returns, for each group and for all, the fewest rows that a mean and a deviation could
// give away. Hiding that number stands for hiding them.
func (c *column) unusual() (cells []*cell) {
	for group := range c.samples {
		cells = append(cells, new(cell))
		if s := c.sample(group); s != nil {
			cells[group] = newCell(s.fewest())
		}
	}
	hideInLines(cells)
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
			if described.Missing == nil {
				s.blur(described.Mean, described.Deviation)
			}
		}
	}
	return described
}

// blur rounds figures whose last digits would show by how many values they were divided.
func (s *sample) blur(figures ...*float64) {
	least := 2 * s.deviation() / float64(s.size)
	if least == 0 {
		return
	}
	power := math.Pow10(int(math.Floor(math.Log10(least))))
	factors := []float64{1, 2, 5, 10}
	step := power * factors[slices.IndexFunc(factors, func(f float64) bool { return f*power >= least || f == 10 })]
	for _, v := range figures {
		*v, _ = strconv.ParseFloat(strconv.FormatFloat(math.Round(*v/step)*step, 'g', 14, 64), 64)
	}
}
