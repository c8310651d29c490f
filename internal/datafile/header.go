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

// findHeader picks the line and separator that give the most of the wanted names, and then the most cells.
func findHeader(start []byte, wanted []string) (layout, error) {
	if bytes.IndexByte(start[:min(len(start), 512)], 0) >= 0 {
		return layout{}, errors.New(`this is neither Parquet nor text in UTF-8 or in UTF-16 with a byte-order mark; save it as "CSV UTF-8"`)
	}
	keys := map[string]bool{}
	for _, name := range wanted {
		keys[frame.Key(name)] = true
	}
	var best layout
	bestScore := 0
	offset, line := 0, 0
	for text := range bytes.Lines(start) {
		for i, separator := range separators {
			cells, _ := newRowReader(bytes.NewReader(start[offset:]), separator.mark).Read() // a title need not be valid CSV
			if score := headerScore(cells, keys); score > bestScore {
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
		return layout{}, errors.New("the file is empty; it needs a header with the columns' names, even if it has no rows")
	}
	return best, nil
}

func headerScore(cells []string, wanted map[string]bool) int {
	found := map[string]bool{}
	names, filled := 0, 0
	for i, cell := range cells {
		key := frame.Key(cell)
		if wanted[key] {
			found[key] = true
		}
		if key != "" || i == 0 { // the column of row numbers has no name
			filled++
		}
		if _, s := parseNumber(strings.TrimSpace(cell), AnyDecimal); s == notNumber {
			names++
		}
	}
	if len(found) == 0 {
		return names
	}
	// A row may hold a column's name as a value, but it fills no more cells than the header above it.
	return len(found)*headerBytes + filled
}
