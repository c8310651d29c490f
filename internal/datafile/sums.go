package datafile

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A tally sums up some rows of one column.
type tally struct {
	sum, largest   float64
	count, nonzero int
}

// scan adds the values of the rows from start on. Unless it is nil, evidence gains the rows that hold the sum so far.
func (t tally) scan(values []float32, start int, evidence map[int]float64) tally {
	for i, cell := range values {
		if cell != cell {
			continue
		}
		value := float64(cell)
		if math.Abs(value) > t.largest {
			if evidence != nil && near(value, t.sum) {
				evidence[start+i] += t.evidence(value)
			}
			t.largest = math.Abs(value)
		}
		t.sum += value
		t.count++
		if value != 0 {
			t.nonzero++
		}
	}
	return t
}

// tally sums up the numbers in a range of rows.
func (c *column) tally(from, to int, evidence map[int]float64) (t tally) {
	for _, p := range c.pieces {
		first, end := max(from-p.start, 0), min(to-p.start, len(p.values))
		if first < end && c.Kind != frame.Text {
			t = t.scan(p.values[first:end], p.start+first, evidence)
		}
	}
	return t
}

// near allows for cells that were rounded after they were summed.
func near(value, sum float64) bool { return math.Abs(value-sum) <= 1e-3*math.Abs(sum) }

// nearTotal also allows for subtotals, among which each row is counted twice.
func nearTotal(value, sum float64) bool { return near(value, sum) || near(2*value, sum) }

// exact allows only for float32.
func exact(value, sum float64) bool { return math.Abs(value-sum) <= 3e-7*math.Abs(sum) }

// rounding is half a unit of a fraction's last digit, and 0 for a whole number.
func rounding(value float64) float64 {
	_, digits, isFraction := strings.Cut(strconv.FormatFloat(value, 'f', -1, 32), ".")
	if !isFraction {
		return 0
	}
	return 0.5 * math.Pow10(-len(digits))
}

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
		above := c.tally(0, last, evidence)
		top, end := float64(c.at(0)), float64(c.at(last))
		found.last = found.last || math.Abs(end) > above.largest && nearTotal(end, above.sum)
		if end == end {
			above.sum += end
		}
		found.first = found.first || top != 0 && nearTotal(top, above.sum-top)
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
		rest := c.tally(from, to, nil)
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
		case math.Abs(value-mean) <= max(0.01*math.Abs(mean), rounding(value)):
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
	return m.evidence >= suspectEvidence || m.means >= 2 && m.means > 2*m.others || 2*(m.sums+m.large) > m.sums+m.others
}
