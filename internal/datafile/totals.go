package datafile

import (
	"regexp"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A totals row is told by its numbers, since its marker may be in any language, or absent, and "Total" may be a real category.
// A marker only lowers the evidence that the numbers must give.
var totalsWord = regexp.MustCompile(`^\W*((grand|sub)[ -]?)?(totals?|totale?|totaal|totalt|totaux|totales|sum|summe|summa|suma|soma|somme|` +
	`(ins)?gesamt(summe|ergebnis)?|total g[eé]n[eé]ral|total geral|totale complessivo|eindtotaal|i alt|yhteensä|razem|celkem|` +
	`összesen|toplam|σύνολο|итого|всего|合计|总计|合計|総計|總計|합계|average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|gemiddelde)[\s:*]*$`)

const likelyTotals = "looks like a row of totals, which would spoil the result; delete it and any others"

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
	if found.inner > 0 && r.compare(found.inner, 0, found.inner).suspect() {
		return 0, r.ErrorAt(found.inner, "", likelyTotals)
	}
	if found.first {
		if top := r.compare(0, 1, last+1); top.suspect() || top.striking {
			return 0, r.ErrorAt(0, "", likelyTotals)
		}
	}
	switch {
	case certain:
		r.dropFrom(last)
		return r.Rows, nil
	case suspect:
		return 0, r.ErrorAt(last, "", likelyTotals)
	}
	return r.Rows, r.tail.problem
}

func (r *reader) dropFrom(row int) {
	r.Dropped = "the totals in " + r.place(row)
	if r.tail.notes > 0 {
		r.Dropped += " and the notes below"
	}
	r.Rows = row
	for _, c := range r.columns {
		c.truncate(row)
	}
	for k := range r.Kept {
		r.Kept[k] = r.Kept[k][:row]
	}
}
