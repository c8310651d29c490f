package datafile

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

const maxColumns = 50_000

var (
	errTooManyRows    = fmt.Errorf("the file has more than the %d rows allowed; use a sample of them", frame.MaxRows)
	errTooManyColumns = fmt.Errorf("the file has more than the %d columns allowed; check its line ends, or save it with fewer", maxColumns)
)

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

// A reader gathers a table from any format.
type reader struct {
	*Table
	spec   Spec
	memory budget

	separator    rune   // of a text file
	decoded      bool   // the text is in the encoding that the spec names
	writesPoints bool   // the format is written with decimal points, as a rule
	sheet        string // the name of a workbook's sheet

	width   int // of the header
	columns []*column
	keep    []int // the position in the file of each of spec.Keep
	unnamed []int // positions that must stay empty
	tail    tail
}

func read(ctx context.Context, file source, path string, spec Spec) (*Table, error) {
	r := &reader{Table: newTable(path), spec: spec}
	r.memory.limit = spec.Memory
	err := r.readFormat(ctx, file)
	if err == nil {
		err = r.finish()
	}
	if err == nil {
		return r.Table, nil
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file is cut short; copy it again")
	}
	placed, ok := errors.AsType[*frame.Error](err)
	if !ok {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.sheet != "" {
		placed.Detail = strings.TrimPrefix(fmt.Sprintf("%s; the sheet is %q", placed.Detail, r.sheet), "; ")
	}
	return nil, err
}

func (r *reader) readFormat(ctx context.Context, file source) error {
	charset, err := r.spec.charset()
	err = cmp.Or(err, r.spec.checkRename())
	if err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	pipe := err != nil
	in := bufio.NewReader(file)
	magic, _ := in.Peek(4) // a read error comes up again below
	isParquet, isZip := bytes.Equal(magic, []byte("PAR1")), bytes.Equal(magic, []byte("PK\x03\x04"))
	switch {
	case pipe && (isParquet || isZip):
		return errors.New("a Parquet file or a workbook cannot be read from a pipe; save it first")
	case isParquet:
		return r.readParquet(ctx, file, size)
	case isZip:
		return r.readWorkbook(ctx, file, size)
	}
	return r.readCSV(ctx, in, textFile{file, size, charset, bytes.HasPrefix(magic, []byte("\x1f\x8b"))})
}

func (s Spec) charset() (encoding.Encoding, error) {
	if s.Encoding == "" {
		return encoding.Nop, nil
	}
	charset, err := htmlindex.Get(s.Encoding)
	if err != nil || charset == encoding.Replacement {
		return nil, fmt.Errorf("--encoding %q is unknown; give a name such as windows-1252, iso-8859-2, macintosh, shift_jis or gbk", s.Encoding)
	}
	return charset, nil
}

// finish settles what depends on the whole file.
func (r *reader) finish() error {
	if err := r.refuseCommas(); err != nil {
		return err
	}
	file := r.fileDecimal()
	if file == DecimalComma {
		r.Format += ", decimal commas"
	}
	for _, c := range r.columns {
		if err := r.settleDecimal(c, file); err != nil {
			return cmp.Or(r.tail.problem, err)
		}
	}
	if r.spec.NoCommas && file == AnyDecimal { // words are named as if some number had shown a point
		file = DecimalPoint
	}
	records, err := r.settleTotals()
	if err != nil {
		return err
	}
	for _, c := range r.columns {
		c.clearMissing()
		if c.Kind == frame.Text || c.firstWord() >= 0 {
			err = r.nameCells(c, file)
		} else {
			c.Kind = frame.Number
			err = r.checkSigns(c, records)
		}
		if err != nil {
			return err
		}
		for _, p := range c.pieces {
			c.Chunks = append(c.Chunks, p.values)
		}
		c.pieces, c.words.codes = nil, nil
	}
	return nil
}

// A badCell is a cell that cannot be read.
type badCell struct {
	row     int
	column  *column
	problem string
}

// cellError reports the first of the bad cells. It names other columns of text, to save the user a run for each.
func (r *reader) cellError(bad ...badCell) error {
	first := bad[0]
	for _, cell := range bad {
		if cell.row < first.row {
			first = cell
		}
	}
	err := r.ErrorAt(first.row, first.column.Name, first.problem)
	if first.problem != notANumber || r.spec.Others == Skip {
		return err
	}
	err.Problem += "; correct the cell, leave the column out with --ignore, " +
		"or name it in --categorical, which shows its distinct values to the other parties"
	var others []string
	for _, cell := range bad {
		if cell != first && cell.problem == notANumber {
			others = append(others, cell.column.Name)
		}
	}
	if others != nil {
		err.Problem += ". There is also text in " + frame.QuoteNames(others)
	}
	return err
}
