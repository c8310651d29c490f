package datafile

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A textFile says how a file's bytes become text.
type textFile struct {
	source
	size    int64 // 0 for a pipe
	charset encoding.Encoding
	gzipped bool
}

func (f textFile) decode(raw io.Reader) (_ io.Reader, err error) {
	if f.gzipped {
		raw, err = gzip.NewReader(raw)
	}
	return &lineEnds{Reader: transform.NewReader(raw, unicode.BOMOverride(f.charset.NewDecoder()))}, err
}

// from gives the text again from an offset, without moving the file.
func (f textFile) from(offset int) (io.Reader, error) {
	text, err := f.decode(io.NewSectionReader(f, 0, f.size))
	if err == nil {
		_, err = io.CopyN(io.Discard, text, int64(offset))
	}
	return text, err
}

func (r *reader) readCSV(ctx context.Context, raw io.Reader, file textFile) error {
	text, err := file.decode(raw)
	if err != nil {
		return err
	}
	start, err := io.ReadAll(io.LimitReader(text, headerBytes))
	if err != nil {
		return err
	}
	if err := checkText(start); err != nil {
		return err
	}
	at, err := findHeader(start, r.spec)
	if err != nil {
		return err
	}
	r.separator = separators[at.separator].mark
	r.writesPoints = r.separator == ','
	r.decoded = r.spec.Encoding != ""
	r.Format = "text separated by " + separators[at.separator].name
	if file.gzipped {
		r.Format += ", gzip"
	}
	in := newRowReader(io.MultiReader(bytes.NewReader(start[at.offset:]), text), r.separator)
	header, err := in.Read()
	if err == nil {
		err = r.chooseColumns(header, nil)
	}
	if err != nil && looksBinary(start) {
		return errBinary
	}
	if err != nil {
		return r.syntaxError(err, at.line)
	}
	err = r.readRecords(ctx, r.textForecast(ctx, file, at.offset), func() (record, error) {
		before := in.InputOffset()
		cells, err := in.Read()
		if err != nil {
			return record{}, err
		}
		line, _ := in.FieldPos(0)
		return record{cells: cells, line: line + at.line, bytes: in.InputOffset() - before}, nil
	})
	return r.syntaxError(err, at.line)
}

func (r *reader) syntaxError(err error, skipped int) error {
	syntax, ok := errors.AsType[*csv.ParseError](err)
	if !ok {
		return err
	}
	return &frame.Error{Source: r.Source, Place: fmt.Sprintf("line %d", syntax.StartLine+skipped),
		Problem: syntax.Err.Error() + `; a cell that holds a quote must be in quotes itself, with the inner one doubled ("")`}
}
