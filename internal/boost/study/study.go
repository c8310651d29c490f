// Package study holds a study's schema: the columns that every party reads, and the values that they may hold.
package study

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A Schema is the same at every party. Models store it as JSON.
type Schema struct {
	Classes []string `json:"classes,omitempty"` // nil leaves them to the labels
	Columns []Column `json:"columns"`
}

// Column says what one column may hold.
type Column struct {
	Name       string      `json:"name"`
	Range      *[2]float32 `json:"range,omitempty"`      // both ends are allowed
	Missing    []string    `json:"missing,omitempty"`    // numbers and words that stand for a missing value
	Categories []string    `json:"categories,omitempty"` // nil unless it is categorical
}

// Column returns the column of that name, or nil.
func (s *Schema) Column(name string) *Column {
	key := frame.Key(name)
	i := slices.IndexFunc(s.Columns, func(c Column) bool { return frame.Key(c.Name) == key })
	if i < 0 {
		return nil
	}
	return &s.Columns[i]
}

// Digest is short, and changes with the schema's meaning. Checkpoints hold it. A nil schema has none.
func (s *Schema) Digest() string {
	if s == nil {
		return ""
	}
	encoded, _ := json.Marshal(s) // a range is finite
	return fmt.Sprintf("%.8x", sha256.Sum256(encoded))
}

// Apply turns a frame's codes for missing values into missing values, in place, and then
// refuses a value that the schema does not allow. It skips columns that the frame lacks.
func (s *Schema) Apply(f *frame.Frame, label string) error {
	if s == nil {
		return nil
	}
	for _, rule := range s.Columns {
		c := f.Column(rule.Name)
		if c == nil {
			continue
		}
		rule.clearMissing(c)
		if err := rule.checkRange(f, c); err != nil {
			return err
		}
		if err := checkNames(f, c, rule.Categories, "categories"); err != nil {
			return err
		}
	}
	if c := f.Column(label); c != nil {
		return checkNames(f, c, s.Classes, "classes")
	}
	return nil
}

// cells returns the values by which a column holds those names.
func cells(c *frame.Column, names []string) map[float32]bool {
	found, keys := map[float32]bool{}, map[string]bool{}
	for _, name := range names {
		keys[frame.Key(name)] = true
		number, err := strconv.ParseFloat(name, 64)
		if err == nil && c.Kind == frame.Number {
			found[float32(number)] = true
		}
	}
	for i, word := range c.Words {
		found[float32(i)] = keys[frame.Key(word)]
	}
	return found
}

func (rule Column) clearMissing(c *frame.Column) {
	if rule.Missing == nil {
		return
	}
	missing := cells(c, rule.Missing)
	for _, chunk := range c.Chunks {
		for i, v := range chunk {
			if missing[v] {
				chunk[i] = float32(math.NaN())
			}
		}
	}
}

func (rule Column) checkRange(f *frame.Frame, c *frame.Column) error {
	if rule.Range == nil {
		return nil
	}
	least, most := rule.Range[0], rule.Range[1]
	for row := range f.Rows {
		v := c.At(row)
		if v < least || v > most || v == v && c.Kind == frame.Text {
			err := f.ErrorAt(row, c.Name, fmt.Sprintf("holds a value outside the schema's range of %g to %g; "+
				"correct the cell or the column's unit, or list a code for a missing value under missing", least, most))
			err.Detail = "the value is " + c.Spell(v)
			return err
		}
	}
	return nil
}

func checkNames(f *frame.Frame, c *frame.Column, names []string, what string) error {
	if names == nil {
		return nil
	}
	allowed := cells(c, names)
	for row := range f.Rows {
		v := c.At(row)
		if v == v && !allowed[v] {
			err := f.ErrorAt(row, c.Name, "holds a value that is not among the schema's "+what+"; correct the cell, or change the schema at every party")
			err.Detail = fmt.Sprintf("the value is %.80q, and they are %s", c.Spell(v), frame.QuoteNames(names))
			return err
		}
	}
	return nil
}
