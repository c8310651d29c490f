package datafile

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var signs = regexp.MustCompile(`^([%％]|[A-Z]{0,3}\p{Sc}|\p{Sc}[A-Z]{2}|USD|EUR|GBP|CHF|kr\.?|zł|Kč|Ft|円|元)$`)

// parseSigned reads a number that has a percent or currency sign on one side, such as 8.9 %, -$5 or ($5).
func parseSigned(cell string, decimal Decimal) (float64, shape, string) {
	var minus, sign string
	unsigned := func(r rune) bool { return !unicode.IsDigit(r) && !strings.ContainsRune("+-−.,()", r) }
	// The sign may stand outside or inside of what makes the number negative.
	for range 2 {
		rest := strings.TrimLeftFunc(cell, unsigned)
		if strings.HasPrefix(cell, "kr. ") {
			rest = cell[len("kr. "):]
		}
		found := cell[:len(cell)-len(rest)]
		if found == "" {
			rest = strings.TrimRightFunc(strings.TrimSuffix(cell, "."), unsigned)
			found = cell[len(rest):]
		}
		if sign == "" {
			cell, sign = rest, strings.TrimSpace(found)
		}
		if minus == "" {
			cell, minus = cutMinus(cell)
		}
	}
	if cell == "" && minus == "-" { // as a spreadsheet's accounting format writes zero
		cell = "0"
	}
	if sign != "%" && sign != "$" && !signs.MatchString(sign) || !strings.ContainsAny(cell, "0123456789") {
		return 0, notNumber, ""
	}
	value, s := parseNumber(minus+cell, decimal)
	return value, s, sign
}

// cutMinus takes a leading plus or minus off a cell, or the brackets that stand for a minus in accounts.
func cutMinus(cell string) (rest, minus string) {
	if strings.HasPrefix(cell, "(") && strings.HasSuffix(cell, ")") {
		return cell[1 : len(cell)-1], "-"
	}
	for _, minus := range []string{"-", "−", "+"} {
		if rest, ok := strings.CutPrefix(cell, minus); ok {
			return rest, minus
		}
	}
	return cell, ""
}

// A signedCell is the first cell of a chunk with a sign.
type signedCell struct {
	sign string
	row  int
}

// checkSigns refuses a column whose first rows may not share a unit.
func (r *reader) checkSigns(c *column, rows int) error {
	var first *signedCell
	for _, p := range c.pieces {
		for _, cell := range p.signs {
			switch {
			case cell.row >= rows:
			case first == nil:
				first = &cell
			case cell.sign != first.sign:
				return r.ErrorAt(cell.row, c.Name, fmt.Sprintf(
					"one number here and one in %s differ in their percent or currency sign; convert the column to one unit", r.place(first.row)))
			}
		}
	}
	// Accounts often show the currency only once. But beside 8.9%, a bare 0.089 may mean the same or a hundredth of it.
	if first == nil || !strings.ContainsAny(first.sign, "%％¢") {
		return nil
	}
	for _, p := range c.pieces {
		if row := p.start + int(p.bare) - 1; p.bare != 0 && row < rows {
			return r.ErrorAt(row, c.Name, fmt.Sprintf(
				"this number lacks the sign of the one in %s, so it could be 100 times as large; give all of the column's numbers the sign, or none",
				r.place(first.row)))
		}
	}
	return nil
}
