package datafile

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// The Parquet library allocates whatever a file's lengths ask for, so a damaged byte could use up all memory,
// from which no program recovers. The functions here check those lengths before the library sees them.

const plainDictionary = format.PlainDictionary //nolint:staticcheck // writers still use it

const maxPage = 1 << 30

var (
	errLength   = errors.New("a length in it is impossible")
	errPageSize = errors.New("a page of it unpacks to over 1 GiB, which is the limit; write the file again with smaller row groups")
)

// boundedLists refuses a list with more items than there are bytes.
type boundedLists struct {
	thriftReader
	bytes int
}

type thriftReader = thrift.Reader

func (b boundedLists) ReadList() (thrift.List, error) {
	list, err := b.thriftReader.ReadList()
	if int(list.Size) > b.bytes-b.BytesRead() {
		return list, errLength
	}
	return list, err
}

// decodeThrift fills in v from the start of data, and returns the rest.
func decodeThrift(data []byte, v any) ([]byte, error) {
	in := new(thrift.CompactProtocol).NewReaderFromBytes(data)
	if err := thrift.NewDecoder(boundedLists{in, len(data)}).Decode(v); err != nil {
		return nil, err
	}
	return data[in.BytesRead():], nil
}

func readSection(file *io.SectionReader, start, length int64) ([]byte, error) {
	if start < 0 || length < 0 || length > file.Size()-start {
		return nil, errLength
	}
	data := make([]byte, length)
	_, err := io.ReadFull(io.NewSectionReader(file, start, length), data)
	return data, err
}

func checkFooter(file *io.SectionReader) error {
	end, err := readSection(file, file.Size()-8, 8)
	if err != nil || string(end[4:]) != "PAR1" {
		return errors.New("it has no footer")
	}
	length := int64(binary.LittleEndian.Uint32(end))
	footer, err := readSection(file, file.Size()-8-length, length)
	if err == nil {
		_, err = decodeThrift(footer, new(format.FileMetaData))
	}
	return err
}

// checkPages checks that a flat column's pages hold one value for each of the file's rows.
func checkPages(file *io.SectionReader, footer *format.FileMetaData, c *parquet.Column) error {
	if c.Type().Length() > 1<<16 {
		return errLength
	}
	left := footer.NumRows
	for _, group := range footer.RowGroups {
		chunk := &group.Columns[c.Index()].MetaData
		start := chunk.DataPageOffset
		if chunk.DictionaryPageOffset != 0 {
			start = chunk.DictionaryPageOffset
		}
		data, err := readSection(file, start, chunk.TotalCompressedSize)
		if err != nil {
			return err
		}
		for len(data) > 0 {
			var header format.PageHeader
			if data, err = decodeThrift(data, &header); err != nil {
				return err
			}
			size := int(header.CompressedPageSize)
			if size < 0 || size > len(data) {
				return errLength
			}
			if header.UncompressedPageSize > maxPage {
				return errPageSize
			}
			values, ok := checkPage(c, &header, data[:size], left)
			if left -= int64(values); !ok || values < 0 {
				return errLength
			}
			data = data[size:]
		}
	}
	if left != 0 {
		return errors.New("its columns differ in length")
	}
	return nil
}

// checkPage returns the number of rows in a page, of which there may be no more than left.
func checkPage(c *parquet.Column, h *format.PageHeader, page []byte, left int64) (rows int32, ok bool) {
	codec, size := c.Compression().CompressionCodec(), int(h.UncompressedPageSize)
	var levels []byte
	var encoding format.Encoding
	switch {
	case h.DictionaryPageHeader.Valid != (h.Type == format.DictionaryPage):
		return 0, false
	case h.Type == format.DictionaryPage:
		dictionary := &h.DictionaryPageHeader.V
		page, ok = decompress(codec, page, size)
		plain := dictionary.Encoding == format.Plain || dictionary.Encoding == plainDictionary
		return 0, ok && plain && int(dictionary.NumValues) <= 8*len(page)
	case h.Type == format.DataPage:
		rows, encoding = h.DataPageHeader.V.NumValues, h.DataPageHeader.V.Encoding
		if page, ok = decompress(codec, page, size); ok && c.Optional() {
			levels, page, ok = cutSized(page)
		}
	case h.Type == format.DataPageV2:
		v2 := &h.DataPageHeaderV2.V
		rows, encoding = v2.NumValues, v2.Encoding
		from := int(v2.RepetitionLevelsByteLength)
		to := from + int(v2.DefinitionLevelsByteLength)
		if from < 0 || to < from || to > len(page) {
			return 0, false
		}
		if v2.IsCompressed.Valid && !v2.IsCompressed.V {
			codec = format.Uncompressed
		}
		levels = page[from:to]
		page, ok = decompress(codec, page[to:], size-to)
	}
	return rows, ok && int64(rows) <= left && runsFit(levels, 1, rows) && valuesFit(page, encoding, rows)
}

// cutSized splits off a part that starts with its length.
func cutSized(data []byte) (part, rest []byte, ok bool) {
	if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
		return nil, nil, false
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], true
}

// valuesFit checks the encodings that state counts of their own.
func valuesFit(page []byte, encoding format.Encoding, rows int32) bool {
	if len(page) == 0 {
		return true
	}
	switch encoding {
	case plainDictionary, format.RLEDictionary:
		return runsFit(page[1:], uint64(page[0]), rows)
	case format.RLE:
		runs, _, ok := cutSized(page)
		return ok && runsFit(runs, 1, rows)
	case format.DeltaBinaryPacked, format.DeltaLengthByteArray:
		_, ok := skipDeltas(page, rows)
		return ok
	case format.DeltaByteArray: // the lengths of prefixes, then those of suffixes
		rest, ok := skipDeltas(page, rows)
		_, alsoOK := skipDeltas(rest, rows)
		return ok && alsoOK && prefixesFit(page[:len(page)-len(rest)])
	}
	return true
}

// prefixesFit bounds what values repeat of those before them, which takes no room in the file.
func prefixesFit(encoded []byte) bool {
	lengths, err := parquet.DeltaBinaryPacked.DecodeInt32(nil, encoded)
	total := 0
	for _, n := range lengths {
		total += max(int(n), 0)
	}
	return err == nil && total <= maxPage
}

// runsFit reports whether run-length encoded data holds no more than that many values, and some padding.
func runsFit(data []byte, bits uint64, values int32) bool {
	room := uint64(max(values, 0)) + 1<<12
	for len(data) > 0 {
		header := uvarint(&data)
		count, bytes := header>>1, (bits+7)/8
		if count > room {
			return false
		}
		if header&1 != 0 || count == 0 { // packed in groups of 8
			count, bytes = 8*count, bits*count
		}
		if count > room {
			return false
		}
		room, data = room-count, data[min(bytes, uint64(len(data))):]
	}
	return true
}

// skipDeltas returns what follows a delta-encoded sequence of no more than that many values.
func skipDeltas(data []byte, values int32) (rest []byte, ok bool) {
	block, parts, count, _ := uvarint(&data), uvarint(&data), uvarint(&data), uvarint(&data)
	if parts == 0 || block < parts || block > 1<<16 || count > uint64(max(values, 0)) {
		return nil, false
	}
	for done := uint64(1); done < count && len(data) > 0; {
		uvarint(&data) // the block's least delta
		widths := data[:min(parts, uint64(len(data)))]
		data = data[len(widths):]
		for _, width := range widths {
			if done < count {
				done, data = done+block/parts, data[min(block/parts*uint64(width)/8, uint64(len(data))):]
			}
		}
	}
	return data, true
}

// uvarint takes a number off the front of data. If there is none, it takes everything.
func uvarint(data *[]byte) uint64 {
	v, n := binary.Uvarint(*data)
	if n <= 0 {
		n = len(*data)
	}
	*data = (*data)[n:]
	return v
}
