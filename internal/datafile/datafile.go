// Package datafile reads the CSV, TSV, gzip, .xlsx and Parquet files that people train on into columns of float32.
//
// A file gives the same columns however it was saved, or a [frame.Error] that says where it is ambiguous.
package datafile

import (
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// Kind says how a column's cells are read. As frame.Number they are numbers, TRUE or FALSE, and text
// is an error. As frame.Text, spellings of one number, as 1 and 1.0, are one name.
type Kind = frame.Kind

// These are kinds only while a file is read.
const (
	// NumberOrText is read as numbers, and becomes text if any cell holds a word.
	NumberOrText Kind = frame.Text + 1 + iota
	// Skip cells are not looked at.
	Skip
)

// Decimal is the mark between a number's whole and fractional parts.
type Decimal byte

// With AnyDecimal, the file's own numbers must show which mark it uses.
const (
	AnyDecimal   Decimal = 0
	DecimalPoint Decimal = '.'
	DecimalComma Decimal = ','
)

// Spec says what to read. Its names match a header's whatever their letter case and spacing.
type Spec struct {
	Columns map[string]Kind // these must exist; they also tell the header from a title above it
	Others  Kind            // how to read the remaining columns
	Ignore  []string        // skipped if they exist
	Keep    []string        // these must exist, and their cells are kept as written
	// Rename gives columns new names, by their old ones. The rest of the spec uses the new.
	Rename map[string]string
	// Missing lists, by column, further words that stand for a missing value. A number, written
	// with a point, matches however a cell spells it.
	Missing map[string][]string
	Decimal Decimal
	// NoCommas keeps any cell from deciding how others are read: without Decimal, a file that shows a decimal comma is refused.
	NoCommas bool
	Sheet    string // of a workbook; may be empty if only one has rows
	Encoding string // of a text file, such as windows-1252; empty for Unicode
	Memory   int64  // the most bytes that reading may take, or 0 for no limit
	Threads  int
	// BlankRows makes a row of empty cells count, unless the file has further columns that a real row would fill.
	// It also keeps a totals row, which is otherwise dropped or refused.
	BlankRows bool
}

// Table is the content of one file.
type Table struct {
	*frame.Frame            // in the file's order, without the skipped columns
	Format       string     // for people, as "text separated by semicolons, gzip"
	Dropped      string     // rows that were left out, as "the totals in line 9", if any
	Skipped      []string   // names of the columns that were not read
	Kept         [][]string // Kept[i][row] belongs to Spec.Keep[i]

	jumps []jump // empty where the format has no lines
	line  string // what a place calls a line
}

func newTable(path string) *Table {
	t := &Table{Frame: &frame.Frame{Source: path}, line: "line"}
	t.Place = t.place
	return t
}

// A jump records a row whose line does not follow that of the row before it.
type jump struct{ row, line int }

func (t *Table) place(row int) string {
	i := sort.Search(len(t.jumps), func(i int) bool { return t.jumps[i].row > row }) - 1
	if i < 0 {
		return fmt.Sprintf("row %d", row+1)
	}
	return fmt.Sprintf("%s %d", t.line, t.jumps[i].line+row-t.jumps[i].row)
}

// Where semicolons separate cells, a spreadsheet starts a new one there, even inside quotes.
var formulaAfterSemicolon = regexp.MustCompile(`;([\s"]*[-=+@])`)

// A cell may hold tabs and line breaks. No other control character belongs in one.
var terminalControl = regexp.MustCompile(`[^\P{Cc}\t\n\r]`)

// Inert returns text in a form that a spreadsheet will not run as a formula, nor a terminal obey.
func Inert(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		text = terminalControl.ReplaceAllStringFunc(text, func(c string) string { return strings.Trim(strconv.Quote(c), `"`) })
	}
	text = formulaAfterSemicolon.ReplaceAllString(text, ";'$1")
	trimmed := strings.TrimSpace(text)
	if trimmed == "" || !strings.ContainsAny(trimmed[:1], "=+-@") {
		return text
	}
	if _, shape := parseNumber(trimmed, AnyDecimal); shape != notNumber && strings.ContainsAny(trimmed, "0123456789") {
		return text
	}
	return "'" + text
}
