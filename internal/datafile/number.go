package datafile

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A shape is what one cell reveals about its column's decimal mark.
type shape uint8

const (
	plain       shape = iota // no mark, or one that the user has settled
	showsPoint               // 1.5 or 1,234,567
	showsComma               // 1,5 or 1.234.567
	unsurePoint              // 1.234, which is 1234 among decimal commas
	unsureComma              // 1,234
	noValue                  // empty, or a word such as NA
	notNumber
)

var (
	powersOfTen     = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}
	groupedByCommas = regexp.MustCompile(`^-?[1-9]\d{0,2}(,\d\d\d?)*,\d{3}(\.\d*)?$`)
	groupedByPoints = regexp.MustCompile(`^-?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$`)
	groupedBySpaces = regexp.MustCompile(`^-?[1-9]\d{0,2}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d*)?$`)
	dropSpaces      = strings.NewReplacer(" ", "", "'", "", "’", "", "\u00a0", "", "\u202f", "")
)

// parseNumber reads a cell without surrounding space. One of an unsure shape is read as if its mark were the decimal one.
func parseNumber(cell string, decimal Decimal) (float64, shape) {
	value, s := parseDigits(cell)
	if s == notNumber {
		value, s = parseUnusual(cell)
	}
	switch {
	case decimal == AnyDecimal || s >= noValue:
		return value, s
	case s == showsPoint && decimal == DecimalComma, s == showsComma && decimal == DecimalPoint:
		return 0, notNumber
	case s == unsurePoint && decimal == DecimalComma, s == unsureComma && decimal == DecimalPoint:
		return math.Round(value * 1000), plain
	}
	return value, plain
}

// parseDigits reads a number with at most one mark, but not the Go syntax that strconv also takes.
func parseDigits(cell string) (float64, shape) {
	if cell == "" {
		return math.NaN(), noValue
	}
	var minus int64 // as a number, since a branch on the sign is mispredicted half of the time
	if cell[0] == '-' {
		minus = 1
	}
	body := cell[minus:]
	var digits int64
	s, unsure := plain, plain
	mark, simple := len(body)-1, true
	for i := range len(body) {
		switch c := body[i]; {
		case c-'0' <= 9:
			digits = digits*10 + int64(c-'0')
		case c == '.' && s == plain:
			mark, s, unsure = i, showsPoint, unsurePoint
		case c == ',' && s == plain:
			mark, s, unsure = i, showsComma, unsureComma
		case i > 0 && (c == 'e' || c == 'E' || c == '-' || c == '+'):
			simple = false
		default:
			return 0, notNumber
		}
	}
	fraction := len(body) - 1 - mark
	if body == "" || s != plain && len(body) == 1 {
		return 0, notNumber
	}
	if !simple || len(body) >= len(powersOfTen) {
		value, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return 0, notNumber
		}
		return value, s
	}
	if fraction == 3 && mark >= 1 && mark <= 3 && body[0] != '0' {
		s = unsure
	}
	// Both operands are exact, so this rounds as strconv does, in less time.
	return float64(digits*(1-2*minus)) / powersOfTen[fraction], s
}

func parseUnusual(cell string) (float64, shape) {
	if rest, ok := strings.CutPrefix(cell, "−"); ok {
		cell = "-" + rest
	} else if len(cell) > 1 && cell[0] == '+' && cell[1] != '-' {
		cell = cell[1:]
	}
	switch strings.ToLower(cell) {
	case "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", `\n`:
		return math.NaN(), noValue
	case "true":
		return 1, plain
	case "false":
		return 0, plain
	}
	value, s := parseDigits(cell)
	switch {
	case s != notNumber || cell[0] != '-' && cell[0]-'1' > 8:
	case groupedByCommas.MatchString(cell):
		value, _ = parseDigits(strings.ReplaceAll(cell, ",", ""))
		s = showsPoint
	case groupedByPoints.MatchString(cell):
		value, _ = parseDigits(strings.ReplaceAll(cell, ".", ""))
		s = showsComma
	case groupedBySpaces.MatchString(cell):
		return parseDigits(dropSpaces.Replace(cell))
	}
	return value, s
}
