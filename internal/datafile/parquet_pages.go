package datafile

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

const (
	// maxColumnChunk bounds one column of one row group, unpacked, and so each page that the library holds.
	maxColumnChunk = 1 << 30
	// A page of up to smallPage bytes is read whatever total the footer gives for its column.
	smallPage = 16 << 20
)

// checkPages reads the headers of a column's pages before the library does, since it allocates whatever they say.
func (r *reader) checkPages(ctx context.Context, file *parquet.File, c *parquet.Column) error {
	for _, group := range file.Metadata().RowGroups {
		chunk := group.Columns[c.Index()].MetaData
		if chunk.TotalUncompressedSize > maxColumnChunk {
			return &frame.Error{Source: r.Source, Column: c.Name(),
				Problem: "unpacks to over 1 GiB in one row group, which is the limit; write the file again with smaller row groups"}
		}
		if group.NumRows == 0 && chunk.NumValues == 0 { // its offsets mean nothing
			continue
		}
		err := checkChunk(ctx, file, &chunk)
		if err != nil {
			return r.damagedParquet(err)
		}
	}
	return nil
}

func checkChunk(ctx context.Context, file *parquet.File, chunk *format.ColumnMetaData) error {
	offset := chunk.DataPageOffset
	if chunk.DictionaryPageOffset != 0 {
		offset = chunk.DictionaryPageOffset
	}
	if offset < 0 || chunk.TotalCompressedSize < 0 {
		return errors.New("a column's offset or size is negative")
	}
	end := offset + min(chunk.TotalCompressedSize, file.Size()-offset)
	buffer := bufio.NewReaderSize(nil, 256)
	for offset < end && ctx.Err() == nil {
		in := io.NewSectionReader(file, offset, end-offset)
		buffer.Reset(in)
		var page format.PageHeader
		err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(buffer)).Decode(&page)
		if err != nil {
			return fmt.Errorf("the page at byte %d has no header: %w", offset, err)
		}
		taken, _ := in.Seek(0, io.SeekCurrent) // asking for the position cannot fail
		body := offset + taken - int64(buffer.Buffered())
		packed, unpacked := int64(page.CompressedPageSize), int64(page.UncompressedPageSize)
		switch {
		case packed < 0 || packed > end-body, unpacked > max(chunk.TotalUncompressedSize, smallPage):
			return fmt.Errorf("the page at byte %d is larger than its column", offset)
		case int64(max(page.DataPageHeader.V.NumValues, page.DataPageHeaderV2.V.NumValues)) > file.NumRows(),
			int64(page.DictionaryPageHeader.V.NumValues) > 8*unpacked:
			return fmt.Errorf("the page at byte %d has more values than it can hold", offset)
		}
		offset = body + packed
	}
	return nil
}
