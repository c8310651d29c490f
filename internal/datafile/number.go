package datafile

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A shape is what one cell reveals about its file's decimal mark.
type shape uint8

const (
	plain       shape = iota // no mark at all
	showsPoint               // 1.5 or 1,234,567
	showsComma               // 1,5 or 1.234.567
	unsurePoint              // 1.234, which is 1234 in a file with decimal commas
	unsureComma              // 1,234
	notNumber
)

var powersOfTen = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

// parseNumber reads a cell without surrounding space. A missing value is NaN.
// A cell of an unsure shape is read as if its mark were the decimal one.
func parseNumber(cell string, decimal Decimal) (float64, shape) {
	value, s := parseShort(cell)
	if s == notNumber {
		value, s = parseUnusual(cell)
	}
	switch {
	case decimal == AnyDecimal || s == plain || s == notNumber:
		return value, s
	case s == showsPoint && decimal == DecimalComma, s == showsComma && decimal == DecimalPoint:
		return 0, notNumber
	case s == unsurePoint && decimal == DecimalComma, s == unsureComma && decimal == DecimalPoint:
		return thousands(value), plain
	}
	return value, plain
}

// thousands rereads a number of an unsure shape with its mark as a separator of thousands.
func thousands(value float64) float64 { return math.Round(value * 1000) }

// parseShort reads up to 15 digits with at most one mark, which is nearly every cell.
// Both operands of its division are exact, so it rounds as strconv does.
func parseShort(cell string) (float64, shape) {
	if cell == "" {
		return math.NaN(), plain
	}
	var sign uint64
	if cell[0] == '-' {
		sign = 1
	}
	cell = cell[sign:]
	var digits int64
	mark := -1
	for i := range len(cell) {
		if d := cell[i] - '0'; d <= 9 {
			digits = digits*10 + int64(d)
		} else if mark < 0 && (cell[i] == '.' || cell[i] == ',') {
			mark = i
		} else {
			return 0, notNumber
		}
	}
	if cell == "" || len(cell) >= len(powersOfTen) || mark == len(cell)-1 {
		return 0, notNumber
	}
	value, s := float64(digits), plain
	if mark >= 0 {
		fraction := len(cell) - mark - 1
		value /= powersOfTen[fraction]
		s = showsPoint
		if cell[mark] == ',' {
			s = showsComma
		}
		if fraction == 3 && mark >= 1 && mark <= 3 && cell[0] != '0' {
			s += unsurePoint - showsPoint
		}
	}
	return math.Float64frombits(math.Float64bits(value) | sign<<63), s
}

var (
	groupedByCommas = regexp.MustCompile(`^-?[1-9]\d{0,2}(,\d\d\d?)*,\d{3}(\.\d*)?$`)
	groupedByPoints = regexp.MustCompile(`^-?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$`)
	groupedBySpaces = regexp.MustCompile(`^-?[1-9]\d{0,2}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d*)?$`)
	dropSpaces      = strings.NewReplacer(" ", "", "'", "", "’", "", "\u00a0", "", "\u202f", "")
)

func parseUnusual(cell string) (float64, shape) {
	if rest, ok := strings.CutPrefix(cell, "−"); ok && rest != "" {
		cell = "-" + rest
	} else if len(cell) > 1 && cell[0] == '+' && cell[1] != '-' {
		cell = cell[1:]
	}
	if value, s := parseShort(cell); s != notNumber {
		return value, s
	}
	if value, s := parseLong(cell); s != notNumber {
		return value, s
	}
	switch strings.ToLower(cell) {
	case "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", `\n`:
		return math.NaN(), plain
	case "true":
		return 1, plain
	case "false":
		return 0, plain
	}
	switch {
	case cell[0] != '-' && (cell[0] < '1' || cell[0] > '9'):
		return 0, notNumber
	case groupedByCommas.MatchString(cell):
		value, _ := parseLong(strings.ReplaceAll(cell, ",", ""))
		return value, showsPoint
	case groupedByPoints.MatchString(cell):
		value, _ := parseLong(strings.ReplaceAll(cell, ".", ""))
		return value, showsComma
	case groupedBySpaces.MatchString(cell):
		return parseLong(dropSpaces.Replace(cell))
	}
	return 0, notNumber
}

// parseLong reads any number of digits and an exponent, but not the Go syntax that strconv also takes.
func parseLong(cell string) (float64, shape) {
	s := plain
	for i := range len(cell) {
		switch c := cell[i]; {
		case c == '.':
			s = showsPoint
		case c == ',':
			s = showsComma
		case c-'0' > 9 && c != '-' && c != '+' && c != 'e' && c != 'E':
			return 0, notNumber
		}
	}
	if s == showsComma {
		cell = strings.Replace(cell, ",", ".", 1)
	}
	value, err := strconv.ParseFloat(cell, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, notNumber
	}
	return value, s
}

// missingAmongNumbers reports the marks for a missing value that could be a real name in a column of text.
func missingAmongNumbers(cell string) bool {
	return cell == "." || cell == "-" || strings.EqualFold(cell, "none")
}

// Name returns the one spelling of a class or category, and "" for a missing value.
func Name(cell string) string { return nameWith(cell, AnyDecimal) }

func nameWith(cell string, decimal Decimal) string {
	cell = frame.Tidy(cell)
	value, s := parseNumber(cell, decimal)
	if s == notNumber { // a code such as 250.10 keeps its point in any file
		value, s = parseNumber(cell, AnyDecimal)
	}
	switch {
	case s == notNumber || math.Abs(value) >= 1<<53:
		return cell
	case math.IsNaN(value):
		return ""
	case s == plain && strings.ContainsAny(cell, "eE") && cell[len(cell)-1] <= '9':
		return cell // a code such as 2E10
	}
	return frame.NumberName(value)
}
