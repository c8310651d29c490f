package datafile

import (
	"bytes"
	"errors"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// The header must lie within this many lines and bytes of the file's start.
const (
	headerLines = 100
	headerBytes = 4 << 20
)

var separators = []struct {
	mark rune
	name string
}{{',', "commas"}, {';', "semicolons"}, {'\t', "tabs"}, {'|', "bars"}}

// A layout says where a file's header is and what separates its cells.
type layout struct {
	separator    int // index into separators
	offset, line int // the bytes and lines above the header
}

var errEmpty = errors.New("the file is empty; it needs a header with the columns' names, even if it has no rows")

// findHeader picks the line and separator that give the most of the wanted names, and then the most cells.
func findHeader(start []byte, spec Spec) (layout, error) {
	wanted := spec.headerNames()
	var best layout
	bestScore := 0
	offset, line := 0, 0
	for text := range bytes.Lines(start) {
		for i, separator := range separators {
			cells, _ := newRowReader(bytes.NewReader(start[offset:]), separator.mark).Read() // a title need not be valid CSV
			if score := wanted.score(cells); score > bestScore {
				best, bestScore = layout{i, offset, line}, score
			}
		}
		offset += len(text)
		line++
		if line == headerLines {
			break
		}
	}
	if bestScore == 0 && len(bytes.TrimSpace(start)) == 0 {
		return layout{}, errEmpty
	}
	return best, nil
}

// headerNames weighs, by their keys, the names that tell the header from other lines.
type headerNames map[string]int

// headerNames returns the names that must exist. One that is to be renamed also stands for its new name, so it counts twice.
func (s Spec) headerNames() headerNames {
	wanted := headerNames{}
	for _, name := range s.required() {
		wanted[frame.Key(name)] = 1
	}
	for old := range s.Rename {
		wanted[frame.Key(old)] = 2
	}
	return wanted
}

func (wanted headerNames) score(cells []string) int {
	found := map[string]bool{}
	weight := 0
	names, filled := 0, 0
	for i, cell := range cells {
		key := frame.Key(cell)
		if wanted[key] > 0 && !found[key] {
			found[key] = true
			weight += wanted[key]
		}
		if key != "" || i == 0 { // the column of row numbers has no name
			filled++
		}
		if _, s := parseNumber(strings.TrimSpace(cell), AnyDecimal); s == notNumber {
			names++
		}
	}
	if weight == 0 {
		return names
	}
	// A row may hold a column's name as a value, but it fills no more cells than the header above it.
	return weight*headerBytes + filled
}
