package datafile

import (
	"cmp"
	"io"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// sheetRows streams a sheet's rows, with cells as a CSV file would spell them.
type sheetRows struct {
	r    *reader
	book *workbook
	rows *excelize.Rows
	line int
}

func (r *reader) openSheet(book *workbook, name string) (*sheetRows, error) {
	rows, err := book.Rows(name)
	if err != nil {
		return nil, r.damagedWorkbook(err)
	}
	return &sheetRows{r: r, book: book, rows: rows}, nil
}

func (s *sheetRows) close() { _ = s.rows.Close() }

// next returns the next row that is not blank, without the empty cells at its end.
func (s *sheetRows) next() (row record, err error) {
	defer s.r.recoverWorkbook(&err)
	for s.rows.Next() {
		s.line++
		row.cells, err = s.rows.Columns()
		if err != nil {
			return row, s.r.damagedWorkbook(err)
		}
		if blank(row.cells) {
			continue
		}
		row.line = s.line
		for i, cell := range row.cells {
			row.cells[i] = spellPercent(cell)
			row.bytes += int64(len(cell))
		}
		return row, nil
	}
	if err := s.rows.Error(); err != nil {
		return row, s.r.damagedWorkbook(err)
	}
	return row, io.EOF
}

// below returns a function that gives the rows under a line, each as wide as the header.
// Blank rows count only above a filled one, since a sheet does not show where they end.
func (s *sheetRows) below(line int) func() (record, error) {
	var ahead record
	empty := make([]string, s.r.width)
	return func() (_ record, err error) {
		for ahead.line <= line {
			ahead, err = s.next()
			if err != nil {
				return ahead, err
			}
		}
		line++
		if line < ahead.line {
			return record{cells: empty, line: line}, nil
		}
		ahead.cells = append(ahead.cells, empty[min(len(ahead.cells), len(empty)):]...)
		if s.r.spec.Decimal == DecimalComma {
			err = s.spellWithCommas(ahead)
		}
		return ahead, err
	}
}

// spellWithCommas gives stored numbers the mark of the sheet's text, so that --decimal comma does not change them.
func (s *sheetRows) spellWithCommas(row record) error {
	for _, c := range s.r.columns {
		cell := row.cells[c.field]
		_, shape := parseDigits(strings.TrimSuffix(cell, "%"))
		stored := shape == showsPoint
		if shape == unsurePoint {
			kind, err := askCell(s.r, s.book, c.field, row.line, s.book.GetCellType)
			if err != nil {
				return err
			}
			stored = kind == excelize.CellTypeUnset || kind == excelize.CellTypeNumber
		}
		if stored {
			row.cells[c.field] = strings.Replace(cell, ".", ",", 1)
		}
	}
	return nil
}

// askCell learns what the stream does not tell. The library loads the whole sheet for it, so it is a last resort.
func askCell[T any](r *reader, book *workbook, field, line int, ask func(sheet, cell string) (T, error)) (answer T, err error) {
	defer r.recoverWorkbook(&err)
	if !book.loaded {
		if err := r.memory.take(2 * treeFactor * book.sheetBytes); err != nil {
			return answer, err
		}
		book.loaded = true
	}
	column, err := excelize.ColumnNumberToName(field + 1)
	answer, askErr := ask(r.sheet, column+strconv.Itoa(line))
	err = cmp.Or(err, askErr)
	if err != nil {
		return answer, r.damagedWorkbook(err)
	}
	return answer, nil
}

// checkCalculated refuses a column of formulas that have no results yet. Programs that write workbooks leave those empty or 0.
func (r *reader) checkCalculated(book *workbook) error {
	properties, err := book.GetCalcProps()
	if err != nil {
		return r.damagedWorkbook(err)
	}
	if r.Rows == 0 || properties.FullCalcOnLoad == nil || !*properties.FullCalcOnLoad {
		return nil
	}
	for _, c := range r.columns {
		if !c.allEmptyOrZero() {
			continue
		}
		formula, err := askCell(r, book, c.field, r.jumps[0].line, book.GetCellFormula)
		if err != nil {
			return err
		}
		if formula != "" {
			return r.ErrorAt(0, c.Name, "holds formulas that were never calculated; open the workbook in a spreadsheet program and save it")
		}
	}
	return nil
}

func (c *column) allEmptyOrZero() bool {
	for word := range c.words.codes {
		if word != "" && word != "0" {
			return false
		}
	}
	return c.tally(0, frame.MaxRows, nil).nonzero == 0
}
