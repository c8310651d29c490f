package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/cohort"
)

const hidden = "*"

// Cohort has a column for all rows, for each group, and for this party's own.
func Cohort(c *cohort.Table) *Table {
	return cohortTable(c, fmt.Sprintf("a figure of under %d rows, or one from which such a count would follow", cohort.LeastRows))
}

// NoisyCohort is [Cohort] for a private description.
func NoisyCohort(c *cohort.Table) *Table {
	return cohortTable(c, "a figure of too few rows to tell from the noise, which may be none")
}

func cohortTable(c *cohort.Table, whatIsHidden string) *Table {
	t := &Table{Header: []string{"", "", "All"}, Labels: 2, Notes: slices.Clone(c.Notes)}
	summaries := []cohort.Summary{c.Summary}
	for _, g := range c.Groups {
		t.Header = append(t.Header, c.By+": "+g.Name)
		summaries = append(summaries, g.Summary)
	}
	if c.Own != nil {
		t.Header = append(t.Header, "This party")
		summaries = append(summaries, *c.Own)
	}
	t.addRow("rows", "", summaries, func(s cohort.Summary) string { return count(s.Rows) })
	var withheld bool
	for i, column := range c.Columns {
		t.addColumn(i, summaries)
		withheld = withheld || column.Kind == cohort.Withheld
	}
	if slices.ContainsFunc(t.Rows, func(row []string) bool { return slices.Contains(row[t.Labels:], hidden) }) {
		t.Notes = append(t.Notes, hidden+" hides "+whatIsHidden+".")
	}
	if withheld {
		t.Notes = append(t.Notes, "A withheld column holds words or row ids. --categorical counts a column's words, and shows the common ones to the other parties.")
	}
	return t
}

func (t *Table) addRow(column, figure string, summaries []cohort.Summary, cell func(cohort.Summary) string) {
	row := []string{column, figure}
	for _, s := range summaries {
		row = append(row, cell(s))
	}
	t.Rows = append(t.Rows, row)
}

func (t *Table) addColumn(i int, summaries []cohort.Summary) {
	column := summaries[0].Columns[i]
	heading := column.Name
	add := func(figure string, cell func(c cohort.Column, rows *int64) string) {
		t.addRow(heading, figure, summaries, func(s cohort.Summary) string { return cell(s.Columns[i], s.Rows) })
		heading = ""
	}
	switch column.Kind {
	case cohort.Numbers:
		add("mean (SD)", moments)
		add("median [quartiles]", quartiles)
	case cohort.Withheld:
		add("withheld", func(cohort.Column, *int64) string { return "" })
	case cohort.Categories:
		for k, category := range column.Categories {
			if category.Name != "" || !isZero(category.Rows) {
				add(cmp.Or(category.Name, "(rare ones)"), func(c cohort.Column, rows *int64) string { return share(c.Categories[k].Rows, rows) })
			}
		}
	}
	if !isZero(column.Missing) {
		add("missing", func(c cohort.Column, rows *int64) string { return share(c.Missing, rows) })
	}
}

func isZero(n *int64) bool { return n != nil && *n == 0 }

func count(n *int64) string {
	if n == nil {
		return hidden
	}
	return strconv.FormatInt(*n, 10)
}

func share(n, rows *int64) string {
	if n == nil || rows == nil || *n == 0 {
		return count(n)
	}
	return fmt.Sprintf("%d (%.1f%%)", *n, 100*float64(*n)/float64(*rows))
}

// absent stands for figures that a column lacks.
func absent(c cohort.Column, rows *int64) string {
	if c.Missing != nil && rows != nil && *c.Missing == *rows {
		return undefined
	}
	return hidden
}

func moments(c cohort.Column, rows *int64) string {
	if c.Mean == nil || c.Deviation == nil {
		return absent(c, rows)
	}
	return number(*c.Mean, *c.Deviation, false) + " (" + number(*c.Deviation, *c.Deviation, false) + ")"
}

func quartiles(c cohort.Column, rows *int64) string {
	if c.Quartiles == nil {
		return absent(c, rows)
	}
	q := c.Quartiles
	return fmt.Sprintf("%s [%s, %s]", number(q[1], q[2]-q[0], true), number(q[0], q[2]-q[0], true), number(q[2], q[2]-q[0], true))
}

// number keeps the decimals that give a spread three digits.
func number(v, spread float64, trim bool) string {
	if spread < 1e-6 || math.Abs(v) >= 1e12 {
		return strconv.FormatFloat(v, 'g', 6, 64)
	}
	text := strconv.FormatFloat(v, 'f', max(2-int(math.Floor(math.Log10(spread))), 0), 64)
	if trim {
		rounded, _ := strconv.ParseFloat(text, 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	return text
}
