package datafile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
)

// maxRowBytes keeps a quote that is never closed from drawing the whole file into memory.
const maxRowBytes = 16 << 20

// A rowReader splits text into rows of limited length and width.
type rowReader struct {
	*csv.Reader
	text *rowLimit
}

func newRowReader(in io.Reader, separator rune) rowReader {
	text := &rowLimit{in: io.LimitedReader{R: in}, separator: byte(separator)}
	r := csv.NewReader(text)
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = separator, -1, true
	r.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	return rowReader{r, text}
}

func (r rowReader) Read() ([]string, error) {
	r.text.in.N, r.text.separators = maxRowBytes, 0
	cells, err := r.Reader.Read()
	if _, malformed := errors.AsType[*csv.ParseError](err); r.text.in.N == 0 && !malformed {
		return nil, fmt.Errorf("a row is longer than the %d MiB allowed; check the file's line ends", maxRowBytes>>20)
	}
	return cells, err
}

// A rowLimit cuts a row short before encoding/csv, which takes 40 bytes for each cell, has seen millions of them.
type rowLimit struct {
	in         io.LimitedReader
	separator  byte
	separators int // outside quotes, and past the row's first maxColumns bytes
	quotes     int // so far; odd within a quoted cell
}

func (l *rowLimit) Read(p []byte) (int, error) {
	if l.separators > maxColumns {
		return 0, errTooManyColumns
	}
	n, err := l.in.Read(p)
	if maxRowBytes-l.in.N <= maxColumns { // too short to be too wide, as nearly every row is
		l.quotes += bytes.Count(p[:n], []byte{'"'})
		return n, err
	}
	for rest, found := p[:n], true; found; {
		var part []byte
		part, rest, found = bytes.Cut(rest, []byte{'"'})
		if l.quotes%2 == 0 {
			l.separators += bytes.Count(part, []byte{l.separator})
		}
		if found {
			l.quotes++
		}
	}
	return n, err
}

// lineEnds turns CR and CRLF into LF. encoding/csv does not know the bare CR of Excel's "CSV (Macintosh)".
type lineEnds struct {
	io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	if !l.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := 0
	for _, c := range p[:n] {
		skip := c == '\n' && l.afterCR
		l.afterCR = c == '\r'
		if l.afterCR {
			c = '\n'
		}
		if !skip {
			p[kept] = c
			kept++
		}
	}
	return kept, err
}
