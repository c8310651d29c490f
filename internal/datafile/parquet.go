package datafile

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// damagedParquet keeps the cause from other parties, as it may quote the file.
func (r *reader) damagedParquet(cause any) error {
	return &frame.Error{Source: r.Source, Problem: "the Parquet file is damaged or cut short; copy or write it again", Detail: fmt.Sprint(cause)}
}

func (r *reader) readParquet(ctx context.Context, file io.ReaderAt, size int64) (err error) {
	defer func() { // the library indexes by what a damaged file says
		if cause := recover(); cause != nil {
			err = r.damagedParquet(cause)
		}
	}()
	in, err := openParquet(file, size)
	if err != nil {
		return r.damagedParquet(err)
	}
	if in.NumRows() > frame.MaxRows {
		return errTooManyRows
	}
	r.Format = "Parquet"
	r.writesPoints = true
	r.Rows = int(in.NumRows())
	columns := in.Root().Columns()
	var header []string
	for _, c := range columns {
		header = append(header, c.Name())
	}
	if err := r.chooseColumns(header, pandasIndex(in)); err != nil {
		return err
	}
	if err := r.memory.take(r.rowBytes(r.Rows)); err != nil {
		return err
	}
	for _, c := range r.columns {
		if err := r.readParquetColumn(ctx, in, c, columns[c.field]); err != nil {
			return err
		}
	}
	for k, i := range r.keep {
		err := r.eachValue(ctx, in, columns[i], func(_ int, v parquet.Value) error {
			cell := parquetText(v, logicalType(columns[i]))
			r.Kept[k] = append(r.Kept[k], cell)
			return r.memory.take(int64(len(cell)))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// openParquet checks the footer's length first, since the library allocates whatever that says.
func openParquet(file io.ReaderAt, size int64) (*parquet.File, error) {
	var end [8]byte
	_, err := file.ReadAt(end[:], size-8)
	if err != nil || string(end[4:]) != "PAR1" || int64(binary.LittleEndian.Uint32(end[:])) > size {
		return nil, errors.New("it has no footer")
	}
	in, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), checkedCodecs)
	if err == nil && in.NumRows() < 0 {
		return nil, errors.New("its number of rows is negative")
	}
	return in, err
}

// pandasIndex returns the columns that pandas wrote for a data frame's index.
func pandasIndex(in *parquet.File) (names []string) {
	var metadata struct {
		Index []any `json:"index_columns"` // a range of row numbers is an object, and has no column
	}
	text, _ := in.Lookup("pandas")
	_ = json.Unmarshal([]byte(text), &metadata) // other writers leave none
	for _, column := range metadata.Index {
		if name, ok := column.(string); ok {
			names = append(names, name)
		}
	}
	return names
}

func (r *reader) readParquetColumn(ctx context.Context, in *parquet.File, c *column, stored *parquet.Column) error {
	logical := logicalType(stored)
	var p *piece
	return r.eachValue(ctx, in, stored, func(row int, v parquet.Value) error {
		if row%frame.ChunkRows == 0 {
			if err := r.memory.check(0); err != nil {
				return err
			}
			c.pieces = append(c.pieces, piece{start: row, values: make([]float32, min(frame.ChunkRows, r.Rows-row))})
			p = &c.pieces[row/frame.ChunkRows]
		}
		var problem string
		if number, ok := parquetNumber(v, logical); ok && c.Kind != frame.Text {
			problem = c.setBare(p, row-p.start, number)
		} else {
			problem = c.set(p, row-p.start, parquetText(v, logical))
		}
		if problem != "" {
			return r.cellError(badCell{row, c, problem})
		}
		return nil
	})
}

func (r *reader) eachValue(ctx context.Context, file *parquet.File, c *parquet.Column, visit func(row int, v parquet.Value) error) error {
	if !c.Leaf() || c.Repeated() {
		return &frame.Error{Source: r.Source, Column: c.Name(), Problem: "holds lists or records; flatten it, or leave it out with --ignore"}
	}
	if err := r.checkPages(ctx, file, c); err != nil {
		return err
	}
	pages := c.Pages()
	defer func() { _ = pages.Close() }()
	values := make([]parquet.Value, frame.ChunkRows)
	damaged := r.damagedParquet("its columns differ in length")
	for row := 0; ctx.Err() == nil; {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			if row != r.Rows {
				return damaged
			}
			return nil
		} else if err != nil {
			return r.damagedParquet(err)
		}
		for in := page.Values(); err == nil; {
			var n int
			n, err = in.ReadValues(values)
			if row+n > r.Rows {
				return damaged
			}
			for _, v := range values[:n] {
				if err := visit(row, v); err != nil {
					return err
				}
				row++
			}
		}
		parquet.Release(page)
		if !errors.Is(err, io.EOF) {
			return r.damagedParquet(err)
		}
	}
	return context.Cause(ctx)
}
