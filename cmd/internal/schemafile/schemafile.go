// Package schemafile parses a study's schema, as people write it in TOML.
package schemafile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// MaxBytes is the largest file.
const MaxBytes = 16 << 20

// schemaFile is a schema as people write it. A name may be a string, a number or a boolean.
type schemaFile struct {
	Classes []any
	Columns map[string]schemaColumn
}

type schemaColumn struct {
	Range               []float64
	Missing, Categories []any
}

// Parse reads the content of the file at path. Errors name the parameter as the caller spells it.
func Parse(content []byte, path, parameter string) (*study.Schema, error) {
	s, err := parse(string(content))
	if err != nil {
		// The cause may quote the file, which may be another than was meant.
		return nil, &frame.Error{Source: path, Problem: "is not a valid " + parameter, Detail: err.Error()}
	}
	return s, nil
}

func parse(text string) (*study.Schema, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("it is larger than the %d MiB allowed; check that it is the right file", MaxBytes>>20)
	}
	var file schemaFile
	meta, err := toml.Decode(text, &file)
	if err != nil {
		return nil, err
	}
	for _, key := range meta.Undecoded() {
		return nil, fmt.Errorf("%q is unknown; classes goes above [columns], and each column may have range, missing and categories", key.String())
	}
	s := new(study.Schema)
	s.Classes, err = names("classes", file.Classes, 2)
	if err != nil {
		return nil, err
	}
	spellings := map[string]string{}
	for _, key := range meta.Keys() { // in the file's order
		if len(key) < 2 || spellings[frame.Key(key[1])] == key[1] && key[1] != "" {
			continue
		}
		name := key[1]
		if spellings[frame.Key(name)] != "" || frame.Key(name) == "" {
			return nil, fmt.Errorf("the column %q is listed twice, or has no name", name)
		}
		spellings[frame.Key(name)] = name
		column, err := file.Columns[name].parse(name)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
		s.Columns = append(s.Columns, column)
	}
	if s.Columns == nil {
		return nil, errors.New("it lists no column; under [columns], give each a line such as age = {}")
	}
	return s, nil
}

func (c schemaColumn) parse(name string) (study.Column, error) {
	missing, missingErr := names("missing", slices.DeleteFunc(c.Missing, alwaysMissing), 0)
	categories, categoriesErr := names("categories", c.Categories, 1)
	column := study.Column{Name: strings.TrimSpace(name), Missing: missing, Categories: categories}
	if err := errors.Join(missingErr, categoriesErr); err != nil {
		return column, err
	}
	for _, code := range missing {
		if frame.Find(categories, code) >= 0 {
			return column, fmt.Errorf("%q is both a category and missing; remove it from one list", code)
		}
	}
	switch {
	case c.Range == nil:
	case categories != nil:
		return column, errors.New("give a range or categories, not both")
	case len(c.Range) != 2 || !(c.Range[0] <= c.Range[1]):
		return column, errors.New("give the range as [least, most]")
	default:
		finite := func(v float64) float32 { return float32(min(max(v, -math.MaxFloat32), math.MaxFloat32)) }
		column.Range = &[2]float32{finite(c.Range[0]), finite(c.Range[1])}
	}
	return column, nil
}

func alwaysMissing(value any) bool { return nameOf(value) == "" }

// nameOf spells a value as the same cell of a data file would be read.
func nameOf(value any) string {
	if number, ok := value.(float64); ok && !math.IsNaN(number) {
		return frame.NumberName(number)
	}
	return datafile.Name(fmt.Sprint(value))
}

// names returns a list that was given, sorted so that its order means nothing.
func names(key string, values []any, least int) (list []string, err error) {
	if values == nil {
		return nil, nil
	}
	if len(values) < least || len(values) > model.MaxNames {
		return nil, fmt.Errorf("%s must list from %d to %d values", key, least, model.MaxNames)
	}
	for _, value := range values {
		switch value.(type) {
		case string, int64, float64, bool:
		default:
			return nil, fmt.Errorf("%s must list words or numbers, and %v is neither; put it in quotes", key, value)
		}
		name := nameOf(value)
		if name == "" || frame.Find(list, name) >= 0 {
			return nil, fmt.Errorf("in %s, %q repeats another value or stands for a missing one; remove it", key, fmt.Sprint(value))
		}
		list = append(list, name)
	}
	slices.Sort(list)
	return list, nil
}
