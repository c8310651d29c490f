package datafile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

const maxColumns = 50_000

var (
	errTooManyRows    = fmt.Errorf("the file has more than the %d rows allowed; use a sample of them", frame.MaxRows)
	errTooManyColumns = fmt.Errorf("the file has more than the %d columns allowed; check its line ends, or save it with fewer", maxColumns)
)

const notUTF8 = `holds text that is not UTF-8; save the file as "CSV UTF-8"`

// Read reads a file. Its content, not its name, tells the format.
func Read(ctx context.Context, path string, spec Spec) (*Table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return read(ctx, file, path, spec)
}

// A source is an open file. Text is read straight through, so it may come from a pipe.
type source interface {
	io.ReadSeeker
	io.ReaderAt
}

func read(ctx context.Context, file source, path string, spec Spec) (t *Table, err error) {
	r := &reader{Table: newTable(path), spec: spec}
	in := bufio.NewReader(file)
	magic, _ := in.Peek(4) // a read error comes up again below
	switch {
	case bytes.HasPrefix(magic, []byte("PAR1")):
		err = r.readParquet(ctx, file)
	case bytes.HasPrefix(magic, []byte("PK\x03\x04")), bytes.HasPrefix(magic, []byte("\xd0\xcf\x11\xe0")):
		err = errors.New(`this is a workbook or a zip archive; save the sheet as "CSV UTF-8"`)
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		var unzipped io.Reader
		unzipped, err = gzip.NewReader(in)
		if err == nil {
			err = r.readCSV(ctx, unzipped)
			r.Format += ", gzip"
		}
	default:
		err = r.readCSV(ctx, in)
	}
	if err == nil {
		err = r.finish()
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file is cut short; copy it again")
	}
	if _, placed := errors.AsType[*frame.Error](err); err != nil && !placed {
		err = fmt.Errorf("%s: %w", path, err)
	}
	if err != nil {
		return nil, err
	}
	return r.Table, nil
}

// A reader gathers a table from either format.
type reader struct {
	*Table
	spec    Spec
	usual   Decimal   // the mark to assume when no cell shows one
	fields  []int     // the position in the file of each of Columns
	keep    []int     // the same for spec.Keep
	unnamed []int     // positions that must stay empty
	pieces  [][]piece // by column, then by chunk
}

// chooseColumns applies the spec to the file's header.
func (r *reader) chooseColumns(header []string) error {
	if len(header) > maxColumns {
		return errTooManyColumns
	}
	if slices.ContainsFunc(header, func(name string) bool { return !utf8.ValidString(name) }) {
		return errors.New("the header " + notUTF8)
	}
	kinds := map[string]Kind{}
	for _, name := range r.spec.Ignore {
		kinds[frame.Key(name)] = Skip
	}
	for name, kind := range r.spec.Columns {
		kinds[frame.Key(name)] = kind
	}
	position := map[string]int{}
	for i, name := range header {
		key := frame.Key(name)
		kind, named := kinds[key]
		if !named {
			kind = r.spec.Others
		}
		switch {
		case key == "" && i > 0 && kind != Skip:
			r.unnamed = append(r.unnamed, i)
		case key == "" && i > 0:
		case key == "" || !named && (key == "unnamed: 0" || key == "__index_level_0__"):
			r.Skipped = append(r.Skipped, "(row numbers)") // as pandas and R write them
		case kind == Skip:
			r.Skipped = append(r.Skipped, frame.Tidy(name))
		case r.Column(key) != nil:
			return &frame.Error{Source: r.Source, Problem: fmt.Sprintf("columns %d and %d have the same name", position[key]+1, i+1),
				Detail: fmt.Sprintf("rename one %q", frame.Tidy(name))}
		default:
			r.Add(&frame.Column{Name: frame.Tidy(name), Kind: kind})
			r.fields = append(r.fields, i)
		}
		position[key] = i
	}
	var absent []string
	for _, name := range r.spec.required() {
		if _, ok := position[frame.Key(name)]; !ok || frame.Key(name) == "" {
			absent = append(absent, name)
		}
	}
	if absent != nil {
		// In a file without a header, these "names" are the first row's cells.
		return &frame.Error{Source: r.Source, Problem: "no column is named " + frame.QuoteNames(absent), Detail: "the header has " + frame.QuoteNames(header) + suggest(absent[0], header)}
	}
	for _, name := range r.spec.Keep {
		r.keep = append(r.keep, position[frame.Key(name)])
	}
	r.Kept, r.pieces = make([][]string, len(r.keep)), make([][]piece, len(r.Columns))
	return nil
}

// suggest asks after the first name in header that is within two slips of the absent one.
func suggest(absent string, header []string) string {
	absent = frame.Key(absent)
	if len(absent) > 100 { // comparing takes the square of the length
		return ""
	}
	for _, name := range header {
		if key := frame.Key(name); len(key) <= len(absent)+2 && levenshtein.ComputeDistance(absent, key) <= min(2, len(absent)/3) {
			return fmt.Sprintf("; did you mean %q?", frame.Tidy(name))
		}
	}
	return ""
}

func (s Spec) required() []string {
	names := slices.Clone(s.Keep)
	for name := range s.Columns {
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// textError refuses a column of text by name, and names the others like it to save the user a run for each.
func (r *reader) textError(row int, column string, others []string) *frame.Error {
	err := r.ErrorAt(row, column, notANumber)
	if r.spec.Others == Skip {
		return err
	}
	err.Problem += "; correct the cell, leave the column out with --ignore, " +
		"or name it in --categorical, which shows its distinct values to the other parties"
	if len(others) > 0 {
		err.Problem += ". There is also text in " + frame.QuoteNames(others)
	}
	return err
}

// finish settles what depends on the whole file.
func (r *reader) finish() error {
	has := func(s shape) bool {
		return slices.ContainsFunc(r.pieces, func(p []piece) bool { return firstRow(p, s) >= 0 })
	}
	point, comma := has(showsPoint), has(showsComma)
	decimal := r.spec.Decimal
	switch {
	case point && !comma:
		decimal = DecimalPoint
	case comma && r.usual == DecimalPoint && has(unsurePoint):
		// One quoted "1,5" is too little to turn another column's 1.234 into 1234.
	case comma && !point:
		decimal = DecimalComma
		r.Format += ", decimal commas"
	case !point && decimal == AnyDecimal && !has(unsureComma):
		decimal = r.usual
	}
	for i, c := range r.Columns {
		pieces := r.pieces[i]
		if err := r.settleDecimal(c, pieces, decimal); err != nil {
			return err
		}
		if c.Kind == frame.Text || slices.ContainsFunc(pieces, func(p piece) bool { return p.words != nil }) {
			r.nameCells(c, pieces, decimal)
		} else {
			c.Kind = frame.Number
		}
		for _, p := range pieces {
			c.Chunks = append(c.Chunks, p.values)
		}
		r.pieces[i] = nil
	}
	return nil
}
