// Package datafile reads the CSV, TSV, gzip and Parquet files that people train on into columns of float32.
//
// A file gives the same columns however it was saved, or an [Error] that says where it is ambiguous.
package datafile

import (
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// ChunkRows is the length of every chunk of a column but the last.
const ChunkRows = 1024

// Kind says how a column's cells are read.
type Kind int

const (
	// Number cells hold numbers, TRUE or FALSE. Text is an error.
	Number Kind = iota
	// Text cells name one of a set of things. Spellings of one number, as 1 and 1.0, are one name.
	Text
	// NumberOrText is read as Number, and becomes Text if any cell holds a word.
	NumberOrText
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
	Decimal Decimal
	Threads int
	// BlankRows makes a row of empty cells count, unless the file has further columns that a real row would fill.
	BlankRows bool
}

// Table is the content of one file.
type Table struct {
	Path    string
	Format  string // for people, as "text separated by semicolons, gzip"
	Rows    int
	Columns []*Column  // in the file's order, without the skipped ones
	Skipped []string   // names of the columns that were not read
	Kept    [][]string // Kept[i][row] belongs to Spec.Keep[i]

	byKey map[string]*Column
	jumps []jump // empty where the format has no lines
}

// A jump records a row whose line does not follow that of the row before it.
type jump struct{ row, line int }

// Column returns the column of that name, or nil.
func (t *Table) Column(name string) *Column { return t.byKey[Key(name)] }

// ErrorAt reports a problem with one cell. The problem must not quote the cell.
func (t *Table) ErrorAt(row int, column, problem string) *Error {
	return &Error{Path: t.Path, Place: t.place(row), Column: column, Problem: problem}
}

func (t *Table) place(row int) string {
	i := sort.Search(len(t.jumps), func(i int) bool { return t.jumps[i].row > row }) - 1
	if i < 0 {
		return fmt.Sprintf("row %d", row+1)
	}
	return fmt.Sprintf("line %d", t.jumps[i].line+row-t.jumps[i].row)
}

// Key is the form in which column names are compared.
func Key(name string) string { return strings.ToLower(tidy(name)) }

// tidy removes the differences between names that a person cannot see.
func tidy(name string) string { return norm.NFC.String(strings.Join(strings.Fields(name), " ")) }

// Error is a problem with a file's content.
type Error struct {
	Path    string
	Place   string // "line 7" or "row 7"; empty for the file as a whole
	Column  string
	Problem string // never quotes a cell
	Detail  string // may quote the file, so it is for its owner's eyes only
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Public()
	}
	return e.Public() + "; " + e.Detail
}

// Public describes the problem without any of the file's cells, for other parties.
func (e *Error) Public() string {
	where := e.Path
	if e.Place != "" {
		where += ", " + e.Place
	}
	if e.Column != "" {
		where += fmt.Sprintf(", column %q", e.Column)
	}
	return where + ": " + e.Problem
}

// QuoteNames lists names for a message, and cuts a long list short.
func QuoteNames(names []string) string {
	const most = 12
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-most)
	}
	return strings.Join(quoted, ", ")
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
