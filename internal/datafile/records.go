package datafile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// maxNotes is the most lines below a totals row that are taken for notes.
const maxNotes = 100

// A record is one row of a text file or a sheet.
type record struct {
	cells []string
	line  int
	bytes int64 // of the text that its cells keep in memory
}

// readRecords reads the rows below the header. Next may reuse its slice of cells, and ends with io.EOF.
func (r *reader) readRecords(ctx context.Context, ahead *forecast, next func() (record, error)) error {
	p := r.startParsers()
	last, err := r.feed(next, p, func() error { return cmp.Or(context.Cause(ctx), r.checkAhead(ahead)) })
	if bad := p.wait(); bad != nil {
		return r.cellError(bad...)
	}
	if err != nil {
		return err
	}
	return r.readTail(last)
}

// feed passes rows to the parsers. It holds back and returns the last full one, with any notes below it,
// since what is wrong with those does not matter if they turn out to be a totals row and its notes.
func (r *reader) feed(next func() (record, error), p *parsers, eachChunk func() error) ([]record, error) {
	var held []record
	var spare []string
	blankRows := r.spec.BlankRows && r.width == len(r.columns)
	for !p.failed.Load() {
		row, readErr := next()
		if errors.Is(readErr, io.EOF) {
			return held, nil
		}
		if readErr == nil && blank(row.cells) && (!blankRows || len(row.cells) != r.width) {
			continue
		}
		if readErr != nil || len(held) > maxNotes || !r.isNote(row.cells) {
			for _, earlier := range held {
				if err := r.pass(earlier, p, eachChunk); err != nil {
					return nil, err
				}
				spare = earlier.cells
			}
			held = held[:0]
		}
		if readErr != nil {
			return nil, readErr
		}
		row.cells = append(spare[:0], row.cells...)
		spare = nil
		held = append(held, row)
	}
	return nil, nil
}

func (r *reader) pass(row record, p *parsers, eachChunk func() error) error {
	if err := r.locate(row); err != nil {
		return err
	}
	if err := r.checkWidth(row.cells); err != nil {
		return err
	}
	if err := p.add(row); err != nil {
		return err
	}
	r.Rows++
	if r.Rows%frame.ChunkRows == 0 {
		return eachChunk()
	}
	return nil
}

// locate records the next row's line and the cells that are kept as written.
func (r *reader) locate(row record) error {
	if r.Rows == frame.MaxRows {
		return errTooManyRows
	}
	if n := len(r.jumps); n == 0 || row.line-r.jumps[n-1].line != r.Rows-r.jumps[n-1].row {
		r.memory.add(jumpBytes)
		r.jumps = append(r.jumps, jump{r.Rows, row.line})
	}
	for k, field := range r.keep {
		var cell string
		if field < len(row.cells) {
			cell = row.cells[field]
		}
		if err := r.memory.take(int64(len(cell))); err != nil {
			return err
		}
		r.Kept[k] = append(r.Kept[k], strings.Clone(cell))
	}
	return nil
}

// ragged reports a row with too few or too many cells. A separator at the header's end need not be repeated in the rows.
func (r *reader) ragged(cells []string) bool {
	if len(cells) >= r.width {
		return !blank(cells[r.width:])
	}
	n := len(r.unnamed) - (r.width - len(cells))
	return n < 0 || r.unnamed[n] != len(cells)
}

func (r *reader) checkWidth(cells []string) error {
	const unnamed = "has a value in column %d, which has no name in the header"
	switch {
	case !r.ragged(cells):
	case r.sheet != "":
		return r.ErrorAt(r.Rows, "", fmt.Sprintf(unnamed, r.width+slices.IndexFunc(cells[r.width:], filled)+1))
	default:
		return r.ErrorAt(r.Rows, "", fmt.Sprintf(
			"has %d cells, but the header has %d; add the missing cells, put quotes around a cell that holds the separator, or delete the line",
			len(cells), r.width))
	}
	for _, i := range r.unnamed {
		if i < len(cells) && filled(cells[i]) {
			return r.ErrorAt(r.Rows, "", fmt.Sprintf(unnamed, i+1))
		}
	}
	return nil
}

func filled(cell string) bool { return strings.TrimSpace(cell) != "" }

func blank(cells []string) bool { return !slices.ContainsFunc(cells, filled) }

// nearlyBlank reports a row with room for only a marker and one value, such as a count.
func nearlyBlank(cells []string) bool {
	empty := len(slices.DeleteFunc(slices.Clone(cells), filled))
	return len(cells)-empty <= 2 && 2*empty > len(cells)
}

// isNote reports a row that could be a remark below the table: a ragged one, or up to two cells of text among empty ones.
func (r *reader) isNote(cells []string) bool {
	if r.ragged(cells) {
		return true
	}
	texts := 0
	for _, cell := range cells {
		if cell != "" {
			texts++
		}
		if texts > 2 || texts == r.width {
			return false
		}
	}
	return !slices.ContainsFunc(cells, isNumber)
}

func isNumber(cell string) bool {
	cell = strings.TrimSpace(cell)
	_, s := parseNumber(cell, AnyDecimal)
	if s == notNumber {
		_, s, _ = parseSigned(cell, AnyDecimal)
	}
	return s < noValue
}

// readTail adds the last rows. A cell that cannot be read is left missing, and r.tail has the problem.
func (r *reader) readTail(rows []record) error {
	if len(rows) == 0 {
		return nil
	}
	r.tail = tail{notes: len(rows) - 1, marked: r.hasTotalsWord(rows[0].cells)}
	r.memory.add(r.rowBytes(r.Rows+len(rows)) - r.rowBytes(r.Rows))
	var bad []badCell
	for _, row := range rows {
		if err := r.locate(row); err != nil {
			return err
		}
		misfit := r.checkWidth(row.cells)
		if misfit == nil && !r.spec.BlankRows && nearlyBlank(row.cells) && r.hasTotalsWord(row.cells) {
			misfit = r.ErrorAt(r.Rows, "", likelyTotals)
		}
		if r.ragged(row.cells) {
			row.cells = make([]string, r.width)
		}
		for _, c := range r.columns {
			p, i := c.grow()
			if problem := c.set(p, i, row.cells[c.field]); problem != "" {
				bad = append(bad, badCell{r.Rows, c, problem})
			}
		}
		if r.tail.problem == nil && bad != nil {
			r.tail.problem = r.cellError(bad...)
		}
		r.tail.problem = cmp.Or(r.tail.problem, misfit)
		r.Rows++
	}
	return r.memory.check(0)
}
