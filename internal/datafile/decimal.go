package datafile

import (
	"fmt"
	"math"
	"slices"
)

const ambiguousMark = "the mark before this number's last three digits could be a decimal mark or separate thousands; " +
	"give the file's decimal mark with --decimal point or --decimal comma"

// refuseCommas applies [Spec.NoCommas]. One cell such as 1,5 would turn every 1.234 in its column into 1234.
func (r *reader) refuseCommas() error {
	for _, c := range r.columns {
		if r.spec.NoCommas && c.has(showsComma) {
			return r.ErrorAt(c.firstRow(showsComma), c.Name, "has a decimal comma, and with --epsilon the rows must not decide the decimal mark; "+
				"give --decimal comma, or correct the number")
		}
	}
	return nil
}

// fileDecimal returns the mark that the user gave, or else the only one that the file shows.
func (r *reader) fileDecimal() Decimal {
	shows := func(s shape) bool { return slices.ContainsFunc(r.columns, func(c *column) bool { return c.has(s) }) }
	switch point, comma := shows(showsPoint), shows(showsComma); {
	case point && comma:
		return AnyDecimal
	case comma:
		return DecimalComma
	case point || r.spec.Decimal == AnyDecimal && r.writesPoints:
		return DecimalPoint
	}
	return r.spec.Decimal
}

// settleDecimal decides what cells such as 1,234 mean. Only their own column can make them thousands.
func (r *reader) settleDecimal(c *column, file Decimal) error {
	point, comma := c.firstRow(showsPoint), c.firstRow(showsComma)
	grouped := unsureComma
	switch {
	case point >= 0 && comma >= 0:
		return r.ErrorAt(max(point, comma), c.Name, fmt.Sprintf(
			"one number here and one in %s differ in their decimal mark; use either a point or a comma", r.place(min(point, comma))))
	case comma >= 0 && r.sheet != "" && c.has(unsurePoint): // a workbook spells its stored numbers with a point
		return r.ErrorAt(c.firstRow(unsurePoint), c.Name, ambiguousMark)
	case comma >= 0:
		grouped = unsurePoint
	case point >= 0: // its commas group thousands
	case c.has(unsureComma):
		return r.ErrorAt(c.firstRow(unsureComma), c.Name, ambiguousMark)
	// Points stay points in a file of nothing else, but semicolons, or 950 beside 1.234, suggest thousands.
	case c.has(unsurePoint) && (file != DecimalPoint || r.separator == ';' || !r.writesPoints && c.has(plain)):
		return r.ErrorAt(c.firstRow(unsurePoint), c.Name, ambiguousMark)
	}
	for _, p := range c.pieces {
		for _, row := range p.unsure[grouped-unsurePoint] {
			p.values[row] = float32(math.Round(float64(p.values[row]) * 1000))
		}
	}
	return nil
}
