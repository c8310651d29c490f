package boosting

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// A Column is one of the caller's. NaN is a missing value.
type Column struct {
	Name  string
	Valid bool // it is of the validation rows
	// Words is nil if Values holds numbers. Otherwise Values holds indexes into it, and each word occurs.
	Words []string
	// Categorical says that its type is one of categories, by which the user allows their names to be shown.
	Categorical bool
	// Unusable names its type, if that holds neither numbers nor words.
	Unusable string
	Values   []float64 `json:"-"`
}

// fill returns a column of the frame, with value(v) for each v that is not missing. It
// makes each chunk by itself, as the file reader does, so that binning can free them one by one.
func (c Column) fill(value func(float64) float64) *frame.Column {
	filled := &frame.Column{Name: frame.Tidy(c.Name), Heading: strings.TrimSpace(c.Name)}
	for part := range slices.Chunk(c.Values, frame.ChunkRows) {
		chunk := make([]float32, len(part))
		for i, v := range part {
			if v == v {
				v = value(v)
			}
			chunk[i] = float32(v) + 0 // -0 becomes 0
		}
		filled.Chunks = append(filled.Chunks, chunk)
	}
	return filled
}

// numbers reads a column as quantities. Words may spell a number or a missing value, and the remedy is for any other.
func (c Column) numbers(f *frame.Frame, missing []string, remedy string) (*frame.Column, error) {
	parsed := make([]float64, len(c.Words))
	for code, word := range c.Words {
		name := datafile.Name(word)
		number, err := parseNumber(word)
		switch {
		case name == "" || frame.Find(missing, name) >= 0:
			number = math.NaN()
		case err != nil:
			return nil, f.ErrorAt(slices.Index(c.Values, float64(code)), c.Name, "holds text where a number is expected; "+remedy)
		}
		parsed[code] = number
	}
	number := func(v float64) float64 {
		if c.Words != nil {
			return parsed[int(v)]
		}
		return v
	}
	row := slices.IndexFunc(c.Values, func(v float64) bool { return v == v && math.Abs(number(v)) > math.MaxFloat32 })
	if row >= 0 {
		return nil, f.ErrorAt(row, c.Name, "holds a number that is infinite or beyond 3.4e38; use NaN to mark it as missing")
	}
	return c.fill(number), nil
}

// parseNumber takes no grouped digits or decimal commas, which one cell cannot tell apart.
func parseNumber(word string) (float64, error) {
	switch key := frame.Key(word); {
	case key == "true" || key == "false":
		return parseNumber(datafile.Name(word))
	case strings.ContainsAny(key, "x_"):
		return 0, errors.New("only Go reads this as a number")
	default:
		return strconv.ParseFloat(key, 64)
	}
}

func (c Column) hasNumbers() bool {
	return c.Words == nil || slices.ContainsFunc(c.Words, func(word string) bool {
		number, err := parseNumber(word)
		return err == nil && number == number
	})
}

// worded returns the column with words for its numbers.
func (c Column) worded() Column {
	if c.Words != nil {
		return c
	}
	numbers, codes := c.Values, map[float64]float64{}
	c.Words, c.Values = []string{}, slices.Clone(numbers)
	for row, v := range numbers {
		if v != v {
			continue
		}
		if _, seen := codes[v]; !seen {
			codes[v] = float64(len(c.Words))
			c.Words = append(c.Words, frame.NumberName(v))
		}
		c.Values[row] = codes[v]
	}
	return c
}

// text reads a column as categories.
func (c Column) text(missing []string) *frame.Column {
	c = c.worded()
	names := make([]string, len(c.Words))
	for code, word := range c.Words {
		if name := datafile.Name(word); frame.Find(missing, name) < 0 {
			names[code] = name
		}
	}
	words := slices.Compact(slices.Sorted(slices.Values(names)))
	words = slices.DeleteFunc(words, func(name string) bool { return name == "" })
	indexes := slices.Repeat([]float64{math.NaN()}, len(names))
	for code, name := range names {
		if index, found := slices.BinarySearch(words, name); found {
			indexes[code] = float64(index)
		}
	}
	filled := c.fill(func(code float64) float64 { return indexes[int(code)] })
	filled.Kind, filled.Words = frame.Text, words
	return filled
}

// withheld keeps of a column's words only which are missing.
func (c Column) withheld(missing []string) *frame.Column {
	filled := c.text(missing)
	filled.Kind, filled.Words = frame.Number, nil
	for _, chunk := range filled.Chunks {
		for i := range chunk {
			chunk[i] *= 0 // NaN stays
		}
	}
	return filled
}

// cells returns each row's text.
func (c Column) cells() []string {
	c = c.worded()
	cells := make([]string, len(c.Values))
	for row, code := range c.Values {
		if code == code {
			cells[row] = c.Words[int(code)]
		}
	}
	return cells
}

func newFrame(source string, rows int) *frame.Frame {
	return &frame.Frame{Source: source, Rows: rows, Place: func(row int) string { return fmt.Sprintf("position %d", row) }}
}
