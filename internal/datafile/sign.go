package datafile

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var signs = regexp.MustCompile(`^([%％]|[A-Z]{0,3}\p{Sc}|\p{Sc}[A-Z]{2}|USD|EUR|GBP|CHF|kr|zł|Kč|Ft|円|元)$`)

func inSign(r rune) bool { return r == '%' || r == '％' || unicode.In(r, unicode.Letter, unicode.Sc) }

// parseSigned reads a number that has a percent or currency sign on one side, such as 8.9 %, -$5 or ($5).
func parseSigned(cell string, decimal Decimal) (float64, shape, string) {
	cell = strings.Replace(cell, "kr.", "kr", 1)
	start := max(strings.IndexFunc(cell, inSign), 0)
	rest := strings.TrimLeftFunc(cell[start:], inSign)
	before, sign, after := strings.TrimSpace(cell[:start]), cell[start:len(cell)-len(rest)], strings.TrimSpace(rest)
	number := before + after
	switch {
	case number == "" || strings.Trim(before, "+-−(") != "" && after != "" && after != ")":
		return 0, notNumber, ""
	case number == "-": // as accounts write zero
		number = "0"
	case number[0] == '(' && number[len(number)-1] == ')': // and a negative amount
		number = "-" + number[1:len(number)-1]
	}
	value, s := parseNumber(number, decimal)
	if s >= noValue || !strings.ContainsAny(number, "0123456789") || sign != "%" && sign != "$" && !signs.MatchString(sign) {
		return 0, notNumber, ""
	}
	return value, s, sign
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
