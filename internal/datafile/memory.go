package datafile

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/xuri/excelize/v2"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// These are the bytes that things take apart from their text, with room for slices and maps to grow.
const (
	stringBytes = 16
	keptBytes   = 2 * stringBytes
	jumpBytes   = 32
	wordBytes   = 128
	pieceBytes  = 192
)

// A budget counts the memory that reading holds.
type budget struct {
	limit int64 // 0 for none
	used  atomic.Int64
}

func (b *budget) add(bytes int64) { b.used.Add(bytes) }

// check refuses to go on unless so many more bytes would fit.
func (b *budget) check(bytes int64) error {
	needed := b.used.Load() + bytes
	if b.limit <= 0 || needed <= b.limit {
		return nil
	}
	return fmt.Errorf("reading the file needs at least %s of memory, and %s is free; use fewer rows or columns, or a larger machine",
		humanize.IBytes(uint64(needed)), humanize.IBytes(uint64(b.limit)))
}

// take counts bytes that are about to be allocated, if they fit.
func (b *budget) take(bytes int64) error {
	err := b.check(bytes)
	if err == nil {
		b.add(bytes)
	}
	return err
}

// rowBytes is the least that so many rows take, whatever their cells hold.
func (r *reader) rowBytes(rows int) int64 {
	each := 4*len(r.columns) + keptBytes*len(r.keep)
	for _, c := range r.columns {
		if c.Kind != frame.Number {
			each += 4 // its code
		}
	}
	chunks := (rows + frame.ChunkRows - 1) / frame.ChunkRows
	return int64(rows)*int64(each) + int64(chunks)*int64(len(r.columns))*pieceBytes
}

// A forecast refuses a file that cannot fit, long before its rows have filled the memory.
type forecast struct {
	// doubtful guesses from what the rows so far hold whether all will fit. It refuses nothing itself.
	doubtful func(held int64) bool
	// count reads the file again, and counts its rows until there are enough. It may miss some, but adds none.
	count   func(enough func(rows int) bool) int
	counted bool
}

func (r *reader) checkAhead(f *forecast) error {
	held := r.rowBytes(r.Rows)
	if r.memory.limit <= 0 || f.counted || !f.doubtful(held) {
		return nil
	}
	f.counted = true
	rows := f.count(func(rows int) bool { return r.rowBytes(rows)/4 > r.memory.limit })
	return r.memory.check(r.rowBytes(rows) - held)
}

// textForecast judges by the share of the file that has been read. The header is at an offset of its text.
func (r *reader) textForecast(ctx context.Context, file textFile, offset int) *forecast {
	return &forecast{
		doubtful: func(held int64) bool {
			position, err := file.Seek(0, io.SeekCurrent)
			if position == file.size { // it is read ahead of its rows, so the share tells nothing
				position /= 4
			}
			return err == nil && float64(held)*float64(file.size) > float64(r.memory.limit)*float64(position)
		},
		count: func(enough func(int) bool) int {
			text, err := file.from(offset)
			if err != nil { // the reading proper meets it too
				return 0
			}
			return countRows(ctx, text, byte(r.separator), enough)
		},
	}
}

// sheetForecast has no share to go by, but a sheet's rows are few.
func (r *reader) sheetForecast(ctx context.Context, book *workbook, headerLine int) *forecast {
	return &forecast{
		doubtful: func(held int64) bool {
			return held > r.memory.limit/16 && r.rowBytes(excelize.TotalRows) > r.memory.limit
		},
		count: func(enough func(int) bool) (rows int) {
			sheet, err := r.openSheet(book, r.sheet)
			if err != nil {
				return 0
			}
			defer sheet.close()
			for err == nil && !enough(rows) && ctx.Err() == nil {
				var row record
				row, err = sheet.next()
				if row.line > headerLine {
					rows++
				}
			}
			return rows
		},
	}
}

// countRows counts the rows with a value below the header, until there are enough.
func countRows(ctx context.Context, text io.Reader, separator byte, enough func(rows int) bool) int {
	in := bufio.NewReaderSize(text, 1<<16)
	rows := -1
	var quoted, filled bool
	for !enough(max(rows, 0)) && ctx.Err() == nil {
		block, _ := in.Peek(in.Size()) // the reading proper reports an error in its place
		if len(block) == 0 {
			break
		}
		for _, c := range block {
			switch {
			case c == '\n' && filled && !quoted:
				rows++
				filled = false
			case c == '"':
				quoted = !quoted
			case c > ' ' && c < 0x80 && c != separator:
				filled = true
			}
		}
		_, _ = in.Discard(len(block))
	}
	return max(rows, 0)
}
