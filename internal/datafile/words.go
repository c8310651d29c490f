package datafile

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A dictionary holds one copy of each of a column's words, so that a cell needs only a code. Codes start at 1.
type dictionary struct {
	sync.Mutex // held while a chunk of the column is read
	codes      map[string]uint32
	memory     *budget
}

func (c *column) setWord(p *piece, row int, cell string) (problem string) {
	p.values[row] = missing
	d := &c.words
	code, ok := d.codes[cell]
	if !ok {
		if problem := encodingProblem(cell, c.decoded); problem != "" {
			return problem
		}
		d.memory.add(wordBytes + int64(len(cell)))
		code = uint32(len(d.codes) + 1)
		d.codes[strings.Clone(cell)] = code
	}
	if p.codes == nil {
		p.codes = make([]uint32, len(p.values))
	}
	p.codes[row] = code
	return ""
}

// firstWord returns the first row whose cell is a word and no number, or -1.
func (c *column) firstWord() int {
	for _, p := range c.pieces {
		for row, code := range p.codes {
			if code != 0 && p.values[row] != p.values[row] {
				return p.start + row
			}
		}
	}
	return -1
}

// nameCells turns a column with words in it into Text.
func (r *reader) nameCells(c *column, file Decimal) error {
	firstWord := c.firstWord()
	mixed := c.spellNumbers()
	words := make([]string, len(c.words.codes)+1)
	for word, code := range c.words.codes {
		words[code] = word
	}
	firstRows := slices.Repeat([]int{-1}, len(words))
	for _, p := range slices.Backward(c.pieces) {
		for row, code := range slices.Backward(p.codes) {
			firstRows[code] = p.start + row
		}
	}
	if row := firstGuessed(words, firstRows, file); row >= 0 && !mixed && r.spec.Decimal == AnyDecimal {
		return r.ErrorAt(row, c.Name, ambiguousMark)
	}
	names := make([]string, len(words))
	for code, word := range words {
		if firstRows[code] >= 0 { // a dropped row leaves its words behind
			names[code] = c.name(word, file)
		}
		if names[code] != "" {
			c.Words = append(c.Words, names[code])
		}
	}
	slices.Sort(c.Words)
	c.Kind, c.Words = frame.Text, slices.Clip(slices.Compact(c.Words))
	indexes := slices.Repeat([]float32{missing}, len(names))
	for code, name := range names {
		if index, ok := slices.BinarySearch(c.Words, name); ok {
			indexes[code] = float32(index)
		}
	}
	for _, p := range c.pieces {
		for row, code := range p.codes {
			p.values[row] = indexes[code]
		}
	}
	if mixed {
		c.Mixed = r.ErrorAt(firstWord, c.Name, "holds a word among numbers")
	}
	return nil
}

// settled starts a word that spells a number which has been read, so that no decimal mark applies to it again. No cell holds it.
const settled = "\xff"

// spellNumbers gives each number among the words a code too, and reports whether there were any.
func (c *column) spellNumbers() (found bool) {
	for i := range c.pieces {
		p := &c.pieces[i]
		if p.codes == nil {
			p.codes = make([]uint32, len(p.values))
		}
		for row, value := range p.values {
			found = found || value == value
			if value != value || p.codes[row] != 0 {
				continue
			}
			word := settled + strconv.FormatFloat(float64(value), 'f', -1, 32)
			if c.words.codes[word] == 0 {
				c.words.codes[word] = uint32(len(c.words.codes) + 1)
			}
			p.codes[row] = c.words.codes[word]
		}
	}
	return found
}

// firstGuessed returns the first row with a word such as 1,234 that only other columns would turn into thousands, or -1.
func firstGuessed(words []string, firstRows []int, file Decimal) int {
	shown, grouped := showsPoint, unsureComma
	if file == DecimalComma {
		shown, grouped = showsComma, unsurePoint
	}
	first := -1
	for code, word := range words {
		_, s := parseNumber(frame.Tidy(word), AnyDecimal)
		switch row := firstRows[code]; {
		case row < 0:
		case s == shown || file == AnyDecimal:
			return -1
		case s == grouped && (first < 0 || row < first):
			first = row
		}
	}
	return first
}

func (c *column) name(word string, file Decimal) string {
	if number, ok := strings.CutPrefix(word, settled); ok {
		return number
	}
	name := nameWith(word, file)
	if slices.ContainsFunc(c.missingWords, func(mark string) bool { return Name(mark) == frame.Key(name) }) {
		return ""
	}
	return name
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
	case s == noValue:
		return ""
	case s == plain && strings.ContainsAny(cell, "eE") && cell[len(cell)-1] <= '9':
		return cell // a code such as 2E10
	}
	return frame.NumberName(value)
}
