package datafile

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// withPage returns a file of one column whose first page is changed and has no checksum.
func withPage(t *testing.T, codec compress.Codec, change func(header *format.PageHeader, body []byte)) string {
	type row struct {
		Ward *string `parquet:"ward,plain"`
	}
	var out bytes.Buffer
	noise := make([]byte, 8<<10) // Zstandard believes a size only if the page is long enough for it
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rows := []row{{new(fmt.Sprintf("%x", noise))}, {}}
	must(t, parquet.Write(&out, rows, parquet.Compression(codec), parquet.DataPageVersion(1)))
	protocol := new(thrift.CompactProtocol)
	in := bytes.NewBuffer(out.Bytes()[len("PAR1"):])
	before := in.Len()
	var header format.PageHeader
	must(t, thrift.NewDecoder(protocol.NewReader(in)).Decode(&header))
	header.CRC = 0
	change(&header, in.Bytes())
	changed, err := thrift.Marshal(protocol, &header)
	must(t, err)
	growth := len(changed) - (before - in.Len())
	return withFooter(t, "PAR1"+string(changed)+in.String(), func(f *format.FileMetaData) {
		f.RowGroups[0].Columns[0].MetaData.TotalCompressedSize += int64(growth)
	})
}

func TestAParquetPageThatClaimsGigabytesIsRefusedWithoutThem(t *testing.T) {
	spec := Spec{Others: NumberOrText}
	for name, c := range map[string]struct {
		codec  compress.Codec
		change func(*format.PageHeader, []byte)
	}{
		"packed size":      {&parquet.Snappy, func(h *format.PageHeader, _ []byte) { h.CompressedPageSize = math.MaxInt32 }},
		"unpacked size":    {&parquet.Snappy, func(h *format.PageHeader, _ []byte) { h.UncompressedPageSize = math.MaxInt32 }},
		"values":           {&parquet.Snappy, func(h *format.PageHeader, _ []byte) { h.DataPageHeader.V.NumValues = math.MaxInt32 }},
		"Snappy's size":    {&parquet.Snappy, func(_ *format.PageHeader, body []byte) { copy(body, "\xff\xff\xff\xff\x07") }},
		"Zstandard's size": {&parquet.Zstd, func(_ *format.PageHeader, body []byte) { copy(body[4:], "\x80\x00\xff\xff\xff\x7f") }},
	} {
		whole, err := readText(t, withPage(t, c.codec, func(*format.PageHeader, []byte) {}), spec)
		if err != nil || whole.Rows != 2 {
			t.Fatalf("%s, unchanged: %v", name, err)
		}
		content := withPage(t, c.codec, c.change)
		before := allocated()
		_, err = readText(t, content, spec)
		took := (allocated() - before) >> 20
		if !strings.Contains(fmt.Sprint(err), "damaged") || took > 64 {
			t.Errorf("%s: took %d MiB and got %v", name, took, err)
		}
	}
}

func TestAParquetPageThatIsReallyLargeIsRead(t *testing.T) {
	testenv.Slow(t)
	rows := make([]struct {
		X float64 `parquet:"x,plain"`
	}, smallPage/8+1000)
	for _, codec := range []compress.Codec{&parquet.Snappy, &parquet.Zstd} {
		var out bytes.Buffer
		must(t, parquet.Write(&out, rows, parquet.Compression(codec), parquet.PageBufferSize(4*smallPage)))
		var header format.PageHeader
		first := bytes.NewReader(out.Bytes()[len("PAR1"):])
		must(t, thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(first)).Decode(&header))
		if header.UncompressedPageSize <= smallPage {
			t.Fatalf("%v: the first page has only %d bytes", codec, header.UncompressedPageSize)
		}
		got, err := readText(t, out.String(), Spec{Others: NumberOrText})
		if err != nil || got.Rows != len(rows) {
			t.Errorf("%v: %v", codec, err)
		}
	}
}
