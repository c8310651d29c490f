package datafile

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/dustin/go-humanize"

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

// A forecast refuses a text file that cannot fit, long before its rows have filled the memory.
type forecast struct {
	file    io.Seeker
	size    int64                     // 0 for a pipe, and once the rows have been counted
	restart func() (io.Reader, error) // gives the text again, from its header on
}

// checkAhead counts the file's rows if those so far suggest too many. That is only a guess, so it refuses nothing itself.
func (r *reader) checkAhead(ctx context.Context, f *forecast) error {
	if f.size == 0 || r.memory.limit <= 0 {
		return nil
	}
	offset, err := f.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	held := r.rowBytes(r.Rows)
	// The file is read ahead of its rows, so a small one is at its end long before they are.
	if float64(held)*float64(f.size) < float64(r.memory.limit)*float64(offset) && (offset < f.size || held < r.memory.limit/4) {
		return nil
	}
	f.size = 0
	text, err := f.restart()
	if err != nil {
		return err
	}
	rows := countRows(ctx, text, byte(r.separator), func(rows int) bool { return r.rowBytes(rows)/4 > r.memory.limit })
	return r.memory.check(r.rowBytes(rows) - held)
}

// countRows counts the rows with a value below the header, until there are enough. It may miss some, but adds none.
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
