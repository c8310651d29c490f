// Package frame holds a party's rows in memory, as columns of float32.
package frame

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

const (
	// ChunkRows is the length of every chunk of a column but the last.
	ChunkRows = 1024
	// MaxRows is the most rows of one frame, and of all parties' together.
	MaxRows = 1<<30 - 1
)

// Kind says what a column's cells are.
type Kind int

const (
	// Number cells hold quantities.
	Number Kind = iota
	// Text cells name one of a set of things.
	Text
)

// Column holds one column's cells. A missing value is NaN.
type Column struct {
	Name string
	// Heading is the name as its file spells it, without space at the ends. It may be empty.
	Heading string
	Kind    Kind
	Chunks  [][]float32 // numbers, or for Text, indexes into Words
	Words   []string    // sorted
	// Mixed points at a word in a column that also holds numbers.
	Mixed *Error
}

// Numbers returns a column that shares values, which must hold no infinity and no -0.
func Numbers(name string, values []float32) *Column {
	return &Column{Name: Tidy(name), Chunks: slices.Collect(slices.Chunk(values, ChunkRows))}
}

// At returns the value in a row.
func (c *Column) At(row int) float32 { return c.Chunks[row/ChunkRows][row%ChunkRows] }

// Spell returns a value that is not missing as a file would hold it.
func (c *Column) Spell(v float32) string {
	if c.Kind == Text {
		return c.Words[int(v)]
	}
	return strconv.FormatFloat(float64(v), 'f', -1, 32)
}

// Missing counts the missing values.
func (c *Column) Missing() int {
	n := 0
	for _, chunk := range c.Chunks {
		for _, v := range chunk {
			if v != v {
				n++
			}
		}
	}
	return n
}

// Recode returns a function that turns a chunk of a Text column into indexes into
// categories, and writes them to dst. A word that is not among those becomes missing.
// A chunk of numbers is returned as it is.
func (c *Column) Recode(categories []string) func(dst, cells []float32) []float32 {
	if c.Kind != Text {
		return func(_, cells []float32) []float32 { return cells }
	}
	missing := float32(math.NaN())
	codes := make([]float32, len(c.Words))
	for i, word := range c.Words {
		codes[i] = float32(Find(categories, word))
		if codes[i] < 0 {
			codes[i] = missing
		}
	}
	return func(dst, cells []float32) []float32 {
		dst = dst[:len(cells)]
		for i, v := range cells {
			dst[i] = missing
			if v == v {
				dst[i] = codes[int(v)]
			}
		}
		return dst
	}
}

// Frame is a set of columns of one length.
type Frame struct {
	Source  string // what errors call it, such as a file's path
	Rows    int
	Columns []*Column
	// Place says where a row came from, such as "line 7". It may be nil.
	Place func(row int) string

	byKey map[string]*Column
}

// Add appends a column, whose name no other may have.
func (f *Frame) Add(c *Column) {
	if f.byKey == nil {
		f.byKey = map[string]*Column{}
	}
	f.byKey[Key(c.Name)] = c
	f.Columns = append(f.Columns, c)
}

// Column returns the column of that name, or nil.
func (f *Frame) Column(name string) *Column { return f.byKey[Key(name)] }

// ErrorAt reports a problem with one cell. The problem must not quote the cell.
func (f *Frame) ErrorAt(row int, column, problem string) *Error {
	place := fmt.Sprintf("row %d", row+1)
	if f.Place != nil {
		place = f.Place(row)
	}
	return &Error{Source: f.Source, Place: place, Column: column, Problem: problem}
}

// Error is a problem with a frame's content.
type Error struct {
	Source  string
	Place   string // "line 7" or "row 7"; empty for the frame as a whole
	Column  string
	Problem string // never quotes a cell
	Detail  string // may quote cells, so it is for their owner's eyes only
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Public()
	}
	return e.Public() + "; " + e.Detail
}

// Public describes the problem without any cell, for other parties.
func (e *Error) Public() string {
	where := e.Source
	if e.Place != "" {
		where += ", " + e.Place
	}
	if e.Column != "" {
		where += fmt.Sprintf(", column %q", e.Column)
	}
	return where + ": " + e.Problem
}
