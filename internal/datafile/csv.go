package datafile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A batch is one chunk's rows, on their way from the goroutine that splits lines to one that reads numbers.
type batch struct {
	cells  []string // row after row, for the chosen columns
	rows   int
	pieces []piece
	bad    []badCell // the first of each column
}

type badCell struct {
	row, column int
	problem     string
}

func (r *reader) readCSV(ctx context.Context, raw io.Reader) error {
	text := &lineEnds{Reader: transform.NewReader(raw, unicode.BOMOverride(transform.Nop))}
	start, err := io.ReadAll(io.LimitReader(text, headerBytes))
	if err != nil {
		return err
	}
	at, err := findHeader(start, r.spec.required())
	if err != nil {
		return err
	}
	separator := separators[at.separator]
	r.Format = "text separated by " + separator.name
	if separator.mark == ',' {
		r.usual = DecimalPoint
	}
	in := newRowReader(io.MultiReader(bytes.NewReader(start[at.offset:]), text), separator.mark)
	header, err := in.Read()
	if err != nil {
		return r.syntaxError(err, at.line)
	}
	if err := r.chooseColumns(header); err != nil {
		return err
	}

	var (
		batches []*batch
		workers sync.WaitGroup
		failed  atomic.Bool
	)
	threads := min(max(r.spec.Threads, 1), 4) // one goroutine splits lines for no more than this
	work, spare := make(chan *batch, threads), make(chan []string, 2*threads+1)
	for range threads {
		workers.Go(func() {
			for b := range work {
				r.parse(b)
				if b.bad != nil {
					failed.Store(true)
				}
				spare <- b.cells[:0]
				b.cells = nil
			}
		})
	}
	for width := len(header); err == nil && !failed.Load(); {
		b := new(batch)
		select {
		case b.cells = <-spare:
		default:
		}
		err = cmp.Or(r.fill(b, in, width, at.line), context.Cause(ctx))
		if b.rows > 0 {
			batches = append(batches, b)
			work <- b
		}
	}
	close(work)
	workers.Wait()

	for i, b := range batches {
		if b.bad != nil {
			return r.cellError(i*frame.ChunkRows, b.bad)
		}
		for c, p := range b.pieces {
			r.pieces[c] = append(r.pieces[c], p)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return r.syntaxError(err, at.line)
}

// fill reads the next rows into b. Above the header are skipped lines.
func (r *reader) fill(b *batch, in rowReader, width, skipped int) error {
	named := width // a separator at the header's end need not be repeated in the rows
	for i := len(r.unnamed) - 1; i >= 0 && r.unnamed[i] == named-1; i-- {
		named--
	}
	blankRows := r.spec.BlankRows && width == len(r.Columns)
	for b.rows < frame.ChunkRows {
		cells, err := in.Read()
		if err != nil {
			return err
		}
		if blank(cells) && (!blankRows || len(cells) != width) {
			continue
		}
		if r.Rows == frame.MaxRows {
			return errTooManyRows
		}
		line, _ := in.FieldPos(0)
		line += skipped
		if n := len(r.jumps); n == 0 || line-r.jumps[n-1].line != r.Rows-r.jumps[n-1].row {
			r.jumps = append(r.jumps, jump{r.Rows, line})
		}
		if len(cells) < named || len(cells) > width && !blank(cells[width:]) {
			return r.ErrorAt(r.Rows, "", fmt.Sprintf(
				"has %d cells, but the header has %d; add the missing cells, put quotes around a cell that holds the separator, or delete the line",
				len(cells), width))
		}
		for _, i := range r.unnamed {
			if i < len(cells) && !blank(cells[i:i+1]) {
				return r.ErrorAt(r.Rows, "", fmt.Sprintf("has a value in column %d, which has no name in the header", i+1))
			}
		}
		for _, i := range r.fields {
			b.cells = append(b.cells, cells[i])
		}
		for k, i := range r.keep {
			r.Kept[k] = append(r.Kept[k], strings.Clone(cells[i]))
		}
		b.rows++
		r.Rows++
	}
	return nil
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

func (r *reader) parse(b *batch) {
	b.pieces = make([]piece, len(r.Columns))
	for c, column := range r.Columns {
		p := &b.pieces[c]
		p.values = make([]float32, b.rows)
		for row := range b.rows {
			if problem := p.set(row, b.cells[row*len(r.Columns)+c], column.Kind, r.spec.Decimal); problem != "" {
				b.bad = append(b.bad, badCell{row, c, problem})
				break
			}
		}
		p.intern = nil
	}
}

// cellError reports the earliest of a chunk's bad cells.
func (r *reader) cellError(firstRow int, bad []badCell) error {
	first := slices.MinFunc(bad, func(a, b badCell) int { return a.row - b.row })
	name := r.Columns[first.column].Name
	if first.problem != notANumber {
		return r.ErrorAt(firstRow+first.row, name, first.problem)
	}
	var others []string
	for _, cell := range bad {
		if cell != first && cell.problem == notANumber {
			others = append(others, r.Columns[cell.column].Name)
		}
	}
	return r.textError(firstRow+first.row, name, others)
}

func (r *reader) syntaxError(err error, skipped int) error {
	syntax, ok := errors.AsType[*csv.ParseError](err)
	if !ok {
		return err
	}
	return &frame.Error{Source: r.Source, Place: fmt.Sprintf("line %d", syntax.StartLine+skipped),
		Problem: syntax.Err.Error() + `; a cell that holds a quote must be in quotes itself, with the inner one doubled ("")`}
}
