package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/fedcomm/fedcomm/internal/boost/assess"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// A Table is cells of plain text.
type Table struct {
	Header []string
	Rows   [][]string
	Labels int // columns at the left that name a row
	Notes  []string
}

// String lays the table out for a terminal.
func (t *Table) String() string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range slices.Concat([][]string{t.Header}, t.Rows) {
		var cells []string
		for _, cell := range row {
			cells = append(cells, fmt.Sprintf("%.48s", terminal.Printable(cell)))
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // a builder cannot fail
	}
	_ = columns.Flush()
	for _, note := range t.Notes {
		out.WriteString("\n" + note)
	}
	if t.Notes != nil {
		out.WriteString("\n")
	}
	return out.String()
}

// name and figure take a metric's format apart.
func name(m *metric.Metric) string { return m.Format[:strings.LastIndex(m.Format, " ")] }

func figureOf(m *metric.Metric, value float64) string {
	return fmt.Sprintf(m.Format[len(name(m))+1:], value)
}

const undefined = "-"

func valueOf(r metric.Report, m *metric.Metric) string {
	i := slices.IndexFunc(r.Values, func(v metric.Value) bool { return v.Metric == m })
	if i < 0 {
		return undefined
	}
	return figureOf(m, r.Values[i].Value)
}

// addMetrics appends a column for each metric of the model, and fills it from one report for each row.
func (t *Table) addMetrics(model metric.Report, reports []metric.Report) {
	for _, v := range model.Values {
		t.Header = append(t.Header, name(v.Metric))
		for i, r := range reports {
			t.Rows[i] = append(t.Rows[i], valueOf(r, v.Metric))
		}
	}
}

// Candidates has a row for each, the best first.
func Candidates(search *crossval.Result) *Table {
	sorted := slices.Clone(search.Candidates)
	slices.SortStableFunc(sorted, func(a, b *crossval.Candidate) int { return cmp.Compare(a.Mean.Loss(), b.Mean.Loss()) })
	t := &Table{Header: []string{"Candidate"}, Labels: 1}
	var means []metric.Report
	for _, c := range sorted {
		t.Rows = append(t.Rows, []string{cmp.Or(Flags(c), "the flags given")})
		means = append(means, c.Mean)
	}
	t.addMetrics(search.Best.Mean, means)
	for _, v := range search.Best.Mean.Values {
		lacking := slices.DeleteFunc(slices.Clone(search.Best.Folds), func(fold metric.Report) bool { return fold.Has(v.Metric) })
		if len(lacking) > 0 {
			t.Notes = append(t.Notes, fmt.Sprintf("The %s leaves out %d of the %d folds, whose rows have none.", name(v.Metric), len(lacking), len(search.Folds)))
		}
	}
	return t
}

// Flags spells what sets a candidate apart.
func Flags(c *crossval.Candidate) string {
	var flags []string
	for _, flag := range c.Flags {
		flags = append(flags, "--"+flag.Name+" "+flag.Value)
	}
	return strings.Join(flags, " ")
}

// Folds has a row for each of the best candidate's.
func Folds(search *crossval.Result) *Table {
	t := &Table{Header: []string{"Held out", "rows"}, Labels: 1}
	for i, fold := range search.Best.Folds {
		t.Rows = append(t.Rows, []string{search.Folds[i], strconv.FormatInt(fold.Rows, 10)})
	}
	t.addMetrics(search.Best.Mean, search.Best.Folds)
	for i, fold := range search.Best.Folds {
		if fold.Rows < cohort.LeastRows {
			copy(t.Rows[i][1:], slices.Repeat([]string{hidden}, len(t.Header)))
			t.Notes = []string{fmt.Sprintf("%s hides a fold of under %d rows.", hidden, cohort.LeastRows)}
		}
	}
	return t
}

// Metrics sets this party's figures beside those of all.
func Metrics(a *assess.Assessment) *Table {
	t := &Table{Header: []string{"", "All parties", "95% interval"}, Labels: 1}
	t.Rows = [][]string{{"rows", strconv.FormatInt(a.Pooled.Rows, 10), ""}}
	if a.Own != nil {
		t.Header = append(t.Header, "This party")
		t.Rows[0] = append(t.Rows[0], strconv.FormatInt(a.Own.Rows, 10))
	}
	for _, v := range a.Pooled.Values {
		row := []string{name(v.Metric), figureOf(v.Metric, v.Value), undefined}
		if interval, found := a.Intervals[v.Metric]; found {
			row[2] = figureOf(v.Metric, interval.Low) + " to " + figureOf(v.Metric, interval.High)
		}
		if a.Own != nil && v.Metric != metric.CoxLoss { // it grows with the number of rows
			row = append(row, valueOf(a.Own.Report, v.Metric))
		} else if a.Own != nil {
			row = append(row, undefined)
		}
		t.Rows = append(t.Rows, row)
	}
	t.Notes = []string{"Intervals come from a bootstrap of the scored rows, with the model held fixed."}
	if len(a.Intervals) == 0 {
		t.Notes = []string{"The rows are too few, or too much alike, for intervals."}
	}
	if a.Own != nil {
		t.Notes = append(t.Notes, "This party's figures were computed here, and sent to no one.")
	}
	return t
}
