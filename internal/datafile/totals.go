package datafile

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A totals row is told by its numbers, since its marker may be in any language, or absent, and "Total" may be a real category.
// A marker only lowers the evidence that the numbers must give.
var totalsWord = regexp.MustCompile(`^\W*((grand|sub)[ -]?)?(totals?|totale?|totaal|totalt|totaux|totales|sum|summe|summa|suma|soma|somme|` +
	`(ins)?gesamt(summe|ergebnis)?|total g[eé]n[eé]ral|total geral|totale complessivo|eindtotaal|i alt|yhteensä|razem|celkem|` +
	`összesen|toplam|σύνολο|итого|всего|合计|总计|合計|総計|總計|합계|average|mean)[\s:*]*$`)

// Evidence is in bits: about how unlikely it is that a real row would match the sums as well.
const (
	suspectEvidence = 3
	certainEvidence = 6
)

// A tail is the end of a table: its last full row, and the notes below it.
type tail struct {
	notes   int
	marked  bool  // the full row has a word such as "Total"
	problem error // the first in these rows, which stands unless they are a totals row and its notes
}

// hasTotalsWord reports a marker in any cell of a row that is about to be added, unless it is a category of the rows above.
func (r *reader) hasTotalsWord(cells []string) bool {
	for field, cell := range cells {
		known := func(c *column) bool { return c.field == field && c.words.codes[cell] != 0 }
		if len(cell) < 64 && totalsWord.MatchString(frame.Key(cell)) && !slices.ContainsFunc(r.columns, known) {
			return true
		}
	}
	return false
}

// settleTotals drops or refuses a totals row, and returns the number of rows that are records.
func (r *reader) settleTotals() (int, error) {
	last := r.Rows - 1 - r.tail.notes
	if last < 1 || r.spec.BlankRows && r.tail.problem == nil && !r.tail.marked {
		return r.Rows, r.tail.problem
	}
	found := r.findSums(last)
	var end comparison
	if r.tail.marked || found.last {
		end = r.compare(last, 0, last)
	}
	certain := end.sums > end.others && (r.tail.marked || end.sums >= 2 && end.evidence >= certainEvidence)
	suspect := end.suspect() || end.striking || r.tail.marked && end.summary()
	if r.spec.BlankRows { // every row gets a prediction
		if certain || suspect {
			return last, nil
		}
		return r.Rows, r.tail.problem
	}
	const problem = "looks like a row of totals, which would spoil the result; delete it and any others"
	if found.inner > 0 && r.compare(found.inner, 0, found.inner).suspect() {
		return 0, r.ErrorAt(found.inner, "", problem)
	}
	if found.first {
		if top := r.compare(0, 1, last+1); top.suspect() || top.striking {
			return 0, r.ErrorAt(0, "", problem)
		}
	}
	switch {
	case certain:
		r.dropFrom(last)
		return r.Rows, nil
	case suspect:
		return 0, r.ErrorAt(last, "", problem)
	}
	return r.Rows, r.tail.problem
}

func (r *reader) dropFrom(row int) {
	r.Format += ", without the totals in " + r.place(row)
	if r.tail.notes > 0 {
		r.Format += " and the notes below"
	}
	r.Rows = row
	for _, c := range r.columns {
		c.truncate(row)
	}
	for k := range r.Kept {
		r.Kept[k] = r.Kept[k][:row]
	}
}

// A tally sums up some rows of one column.
type tally struct {
	sum, largest   float64
	count, nonzero int
}

func (t *tally) add(value float64) {
	t.sum += value
	t.count++
	if value != 0 {
		t.nonzero++
	}
	if math.Abs(value) > t.largest {
		t.largest = math.Abs(value)
	}
}

// near allows for cells that were rounded after they were summed.
func near(value, sum float64) bool { return math.Abs(value-sum) <= 1e-3*math.Abs(sum) }

// exact allows only for float32.
func exact(value, sum float64) bool { return math.Abs(value-sum) <= 3e-7*math.Abs(sum) }

// evidence weighs a value that is near the sum. Real rows such as 1, 2, 3 or 1, 1, 2, 4 give none.
func (t tally) evidence(value float64) (bits float64) {
	if ratio := math.Abs(value) / t.largest; ratio > 2 {
		bits = math.Log2(ratio)
	}
	if t.nonzero >= 3 && exact(value, t.sum) {
		mantissa, _, _ := strings.Cut(strconv.FormatFloat(math.Abs(value), 'e', -1, 32), "e")
		bits += 3 * float64(max(len(mantissa)-len("1.2"), 0)) // each further digit that matches
	}
	return bits
}

// candidates are the rows in which some column holds the sum of other rows.
type candidates struct {
	first, last bool
	inner       int // the likeliest of the other rows, or 0
}

// findSums looks through the rows up to last in one pass, so that only a few need to be compared in full.
func (r *reader) findSums(last int) (found candidates) {
	evidence := map[int]float64{}
	for _, c := range r.columns {
		var above tally
		for row, value := range c.numbers(0, last+1) {
			if math.Abs(value) > above.largest && row > 1 {
				switch {
				case row == last: // below subtotals, each row has been counted twice
					found.last = found.last || near(value, above.sum) || near(2*value, above.sum)
				case near(value, above.sum):
					evidence[row] += above.evidence(value)
				}
			}
			above.add(value)
		}
		top := float64(c.at(0))
		found.first = found.first || top != 0 && (near(top, above.sum-top) || near(2*top, above.sum-top))
	}
	for row, bits := range evidence {
		if bits >= suspectEvidence && cmp.Or(cmp.Compare(bits, evidence[found.inner]), found.inner-row) > 0 {
			found.inner = row
		}
	}
	return found
}

// A comparison counts how the numbers of one row relate to other rows. A cell that suits both a total and a real row is left out.
type comparison struct {
	sums, means, others int
	large               int // of the others, those that could be the sum of more rows than the file has
	evidence            float64
	striking            bool // one sum is beyond chance, whatever the other cells hold
}

func (r *reader) compare(row, from, to int) (m comparison) {
	for _, c := range r.columns {
		value := float64(c.at(row))
		var rest tally
		for _, v := range c.numbers(from, to) {
			rest.add(v)
		}
		mean := rest.sum / float64(rest.count)
		record := math.Abs(value) > rest.largest
		switch {
		case value != value || rest.count == 0:
		case record && near(value, rest.sum):
			m.sums++
			m.evidence += rest.evidence(value)
			m.striking = m.striking || exact(value, rest.sum) && math.Abs(value) >= 16*rest.largest && rest.evidence(value) >= certainEvidence
		case math.Abs(value) > 2*rest.largest && exact(2*value, rest.sum) && rest.nonzero >= 6: // a total of subtotals
			m.sums++
			m.evidence += math.Log2(math.Abs(value) / rest.largest)
		case math.Abs(value-rest.sum) <= 1e-3*rest.largest && (rest.count > 1 || value == 0): // a sum that a real row could be
		case value == mean && math.Abs(value) == rest.largest && rest.count > 1: // a constant
		case math.Abs(value-mean) <= 0.01*math.Abs(mean):
			m.means++
		default:
			m.others++
			if record && rest.nonzero >= 3 && value/rest.sum >= 0.49 {
				m.large++
			}
		}
	}
	return m
}

// suspect reports a row that is unlikely to be real, even without a marker.
func (m comparison) suspect() bool { return m.sums > m.others && m.evidence >= suspectEvidence }

// summary reports a row that bears out a marker: it has a clear sum, or holds averages, or totals of other rows than the file's.
func (m comparison) summary() bool {
	return m.evidence >= suspectEvidence || m.means >= 2 && m.others == 0 || 2*(m.sums+m.large) > m.sums+m.others
}
