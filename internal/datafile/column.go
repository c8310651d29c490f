package datafile

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

var missing = float32(math.NaN())

const (
	notANumber = "holds text where a number is expected"
	tooLarge   = "holds a number that is infinite or beyond 3.4e38; leave the cell empty to mark it as missing"
	notUTF8    = `holds text that is not UTF-8; name the file's encoding, as in --encoding windows-1252, or save it as "CSV UTF-8"`
	notEncoded = `holds text that is not in the encoding given; correct --encoding, or save the file as "CSV UTF-8"`
)

// A column is a frame's column while it is read.
type column struct {
	*frame.Column
	field          int // its position in the file
	decimal        Decimal
	decoded        bool // from the encoding that the user named
	missingWords   []string
	missingNumbers []float32
	pieces         []piece
	words          dictionary
}

// A piece is one chunk of one column, before the rest of the file has settled how to read it.
type piece struct {
	start  int // the first row's number in the table
	values []float32
	codes  []uint32         // nil, or for each cell that may be a word, its code in the column's dictionary
	first  [notNumber]int16 // 1 + the first row of each shape, or 0
	bare   int16            // 1 + the first row with a number other than 0 and no sign, or 0
	unsure [2][]uint16      // the rows of shapes unsurePoint and unsureComma
	signs  []signedCell     // the first two that differ
}

// markMissing makes further words or numbers stand for a missing value.
func (c *column) markMissing(marks []string) {
	for _, mark := range marks {
		c.missingWords = append(c.missingWords, frame.Key(mark))
		if value, s := parseNumber(strings.TrimSpace(mark), DecimalPoint); s == plain {
			c.missingNumbers = append(c.missingNumbers, float32(value))
		}
	}
}

// grow adds a row to the last piece, or to a new one, and returns its place.
func (c *column) grow() (*piece, int) {
	if n := len(c.pieces); n == 0 || len(c.pieces[n-1].values) == frame.ChunkRows {
		c.pieces = append(c.pieces, piece{start: n * frame.ChunkRows})
	}
	p := &c.pieces[len(c.pieces)-1]
	p.values = append(p.values, missing)
	if p.codes != nil {
		p.codes = append(p.codes, 0)
	}
	return p, len(p.values) - 1
}

// setAll fills a piece from every stride-th cell, and returns the first row with a problem.
func (c *column) setAll(p *piece, cells []string, stride int) (row int, problem string) {
	for row := range p.values {
		cell := cells[row*stride]
		// Nearly every cell is an ordinary number that tells nothing new about its column.
		if p.bare != 0 {
			value, s := parseDigits(cell)
			if (s <= showsComma || s == noValue) && p.first[s] != 0 && !(math.Abs(value) > math.MaxFloat32) {
				p.values[row] = float32(value) + 0
				continue
			}
		}
		if problem := c.set(p, row, cell); problem != "" {
			return row, problem
		}
	}
	return 0, ""
}

// set reads one cell, and returns what is wrong with it, if anything.
func (c *column) set(p *piece, row int, cell string) (problem string) {
	if c.Kind == frame.Text {
		return c.setWord(p, row, cell)
	}
	cell = strings.TrimSpace(cell)
	value, s := parseNumber(cell, c.decimal)
	var sign string
	if s == notNumber {
		value, s, sign = parseSigned(cell, c.decimal)
	}
	switch s {
	case notNumber:
		return c.setOther(p, row, cell)
	case unsurePoint, unsureComma:
		p.unsure[s-unsurePoint] = append(p.unsure[s-unsurePoint], uint16(row))
	}
	if p.first[s] == 0 {
		p.first[s] = int16(row + 1)
	}
	if sign == "" {
		return c.setBare(p, row, value)
	}
	if len(p.signs) == 0 || len(p.signs) == 1 && p.signs[0].sign != sign {
		p.signs = append(p.signs, signedCell{strings.Clone(sign), p.start + row})
	}
	if c.Kind == NumberOrText { // among words, 5% is a word too
		c.setWord(p, row, cell)
	}
	return p.setNumber(row, value)
}

// setOther reads a cell that is no number, in a column that may hold numbers.
func (c *column) setOther(p *piece, row int, cell string) (problem string) {
	p.values[row] = missing
	switch {
	case c.missingWords != nil && slices.Contains(c.missingWords, frame.Key(cell)):
		return ""
	case strings.EqualFold(strings.TrimLeft(strings.TrimSuffix(cell, "inity"), "+-"), "inf"):
		return tooLarge
	case c.Kind == NumberOrText:
		return c.setWord(p, row, cell)
	case cell == "." || cell == "-" || strings.EqualFold(cell, "none"): // these could be real names in a column of text
		return ""
	}
	if problem := encodingProblem(cell, c.decoded); problem != "" {
		return problem
	}
	return notANumber
}

// setBare stores a number that has no percent or currency sign.
func (c *column) setBare(p *piece, row int, value float64) (problem string) {
	if p.bare == 0 && math.Abs(value) > 0 && !slices.Contains(c.missingNumbers, float32(value)) {
		p.bare = int16(row + 1)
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

// encodingProblem finds bytes that were no text. A decoder has already replaced those.
func encodingProblem(text string, decoded bool) string {
	switch {
	case decoded && strings.ContainsRune(text, utf8.RuneError):
		return notEncoded
	case !utf8.ValidString(text):
		return notUTF8
	}
	return ""
}

// firstRow returns the first row that has the shape, or -1.
func (c *column) firstRow(s shape) int {
	for i := range c.pieces {
		if p := &c.pieces[i]; p.first[s] != 0 {
			return p.start + int(p.first[s]) - 1
		}
	}
	return -1
}

func (c *column) has(s shape) bool { return c.firstRow(s) >= 0 }

func (c *column) at(row int) float32 {
	return c.pieces[row/frame.ChunkRows].values[row%frame.ChunkRows]
}

// truncate keeps the first rows.
func (c *column) truncate(rows int) {
	c.pieces = c.pieces[:(rows+frame.ChunkRows-1)/frame.ChunkRows]
	if n := len(c.pieces); n > 0 {
		p := &c.pieces[n-1]
		p.values = p.values[:rows-p.start]
		p.codes = p.codes[:min(len(p.codes), len(p.values))]
	}
}

// clearMissing empties the cells whose number stands for a missing value.
func (c *column) clearMissing() {
	for _, number := range c.missingNumbers {
		for _, p := range c.pieces {
			for row, value := range p.values {
				if value != number {
					continue
				}
				p.values[row] = missing
				if p.codes != nil {
					p.codes[row] = 0
				}
			}
		}
	}
}
