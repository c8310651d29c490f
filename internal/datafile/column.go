package datafile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

var missing = float32(math.NaN())

// A piece is one chunk of one column, before the rest of the file has settled how to read it.
type piece struct {
	values []float32
	words  []string          // nil, or the text of each cell that is not in values
	first  [notNumber]int16  // 1 + the first row of each shape, or 0
	unsure [2][]uint16       // the rows of shapes unsurePoint and unsureComma
	intern map[string]string // one copy of each word, so that the lines can be freed
}

const (
	notANumber = "holds text where a number is expected"
	tooLarge   = "holds a number that is infinite or beyond 3.4e38; leave the cell empty to mark it as missing"
)

// set reads one cell, and returns what is wrong with it, if anything.
func (p *piece) set(row int, cell string, kind Kind, decimal Decimal) (problem string) {
	if kind == frame.Text {
		return p.setWord(row, cell)
	}
	cell = strings.TrimSpace(cell)
	value, s := parseNumber(cell, decimal)
	switch {
	case s == notNumber && strings.EqualFold(strings.TrimLeft(strings.TrimSuffix(cell, "inity"), "+-"), "inf"):
		return tooLarge
	case s == notNumber && kind == NumberOrText:
		return p.setWord(row, cell)
	case s == notNumber && missingAmongNumbers(cell):
		value, s = math.NaN(), plain
	case s == notNumber:
		return notANumber
	case s >= unsurePoint:
		p.unsure[s-unsurePoint] = append(p.unsure[s-unsurePoint], uint16(row))
	}
	if p.first[s] == 0 {
		p.first[s] = int16(row + 1)
	}
	return p.setNumber(row, value)
}

// setNumber rounds through float64, as a value does on its way from pandas or Parquet to XGBoost.
func (p *piece) setNumber(row int, value float64) (problem string) {
	if math.Abs(value) > math.MaxFloat32 {
		return tooLarge
	}
	p.values[row] = float32(value) + 0 // -0 becomes 0
	return ""
}

func (p *piece) setWord(row int, cell string) (problem string) {
	if p.words == nil {
		p.words, p.intern = make([]string, len(p.values)), map[string]string{}
	}
	word, ok := p.intern[cell]
	if !ok {
		if !utf8.ValidString(cell) {
			return notUTF8
		}
		word = strings.Clone(cell)
		p.intern[word] = word
	}
	p.words[row], p.values[row] = word, missing
	return ""
}

// firstRow returns the first row of a column that has the shape, or -1.
func firstRow(pieces []piece, s shape) int {
	for i := range pieces {
		if pieces[i].first[s] != 0 {
			return i*frame.ChunkRows + int(pieces[i].first[s]) - 1
		}
	}
	return -1
}

// settleDecimal decides what cells such as 1,234 mean: by the column's other cells, or else by the file's mark.
func (t *Table) settleDecimal(c *frame.Column, pieces []piece, file Decimal) error {
	point, comma := firstRow(pieces, showsPoint), firstRow(pieces, showsComma)
	decimal := file
	switch {
	case point >= 0 && comma >= 0:
		return t.ErrorAt(max(point, comma), c.Name, fmt.Sprintf(
			"one number here and one in %s differ in their decimal mark; use either a point or a comma", t.place(min(point, comma))))
	case point >= 0:
		decimal = DecimalPoint
	case comma >= 0:
		decimal = DecimalComma
	}
	for _, s := range []shape{unsurePoint, unsureComma} {
		row := firstRow(pieces, s)
		if row < 0 || decimal == DecimalPoint && s == unsurePoint || decimal == DecimalComma && s == unsureComma {
			continue
		}
		if decimal == AnyDecimal {
			return t.ErrorAt(row, c.Name, "the mark before this number's last three digits could be a decimal mark "+
				"or separate thousands; give the file's decimal mark with --decimal point or --decimal comma")
		}
		for _, p := range pieces {
			for _, i := range p.unsure[s-unsurePoint] {
				p.values[i] = float32(thousands(float64(p.values[i])))
			}
		}
	}
	return nil
}

// nameCells turns a column with words in it into Text.
func (t *Table) nameCells(c *frame.Column, pieces []piece, decimal Decimal) {
	names := map[string]string{}
	index := map[string]float32{"": missing}
	firstWord, numbers := -1, false
	for k := range pieces {
		p := &pieces[k]
		if p.words == nil {
			p.words = make([]string, len(p.values))
		}
		for i, word := range p.words {
			if v := p.values[i]; v == v {
				word, numbers = strconv.FormatFloat(float64(v), 'f', -1, 32), true
				names[word], p.words[i] = word, word
			} else if firstWord < 0 && word != "" {
				firstWord = k*frame.ChunkRows + i
			}
			if _, ok := names[word]; !ok {
				names[word] = nameWith(word, decimal)
			}
		}
	}
	for _, name := range names {
		if name != "" {
			c.Words = append(c.Words, name)
		}
	}
	slices.Sort(c.Words)
	c.Kind, c.Words = frame.Text, slices.Compact(c.Words)
	for i, name := range c.Words {
		index[name] = float32(i)
	}
	for _, p := range pieces {
		for i, word := range p.words {
			p.values[i] = index[names[word]]
		}
	}
	if numbers {
		c.Mixed = t.ErrorAt(firstWord, c.Name, "holds a word among numbers")
	}
}
