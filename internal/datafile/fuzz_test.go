package datafile

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// checkShape fails unless the table is one that the trainer can rely on.
func checkShape(t *testing.T, got *Table, spec Spec) {
	t.Helper()
	for name := range spec.Columns {
		if got.Column(name) == nil {
			t.Fatalf("column %q is absent", name)
		}
	}
	for _, kept := range got.Kept {
		if len(kept) != got.Rows {
			t.Fatalf("%d cells were kept of %d rows", len(kept), got.Rows)
		}
	}
	for _, c := range got.Columns {
		if n := len(slices.Concat(c.Chunks...)); n != got.Rows {
			t.Fatalf("column %q has %d of %d rows", c.Name, n, got.Rows)
		}
		for row := range got.Rows {
			if v := c.At(row); math.IsInf(float64(v), 0) || c.Kind == frame.Text && (v < 0 || v >= float32(len(c.Words))) {
				t.Fatalf("column %q holds %v", c.Name, v)
			}
		}
	}
}

func fuzzRead(t *testing.T, content []byte, choices uint8) {
	spec := Spec{
		Columns: map[string]Kind{"label": NumberOrText}, Ignore: []string{"name"}, BlankRows: choices&4 != 0,
		Others:  []Kind{NumberOrText, frame.Number, frame.Text, Skip}[choices&3],
		Decimal: []Decimal{AnyDecimal, AnyDecimal, DecimalPoint, DecimalComma}[choices>>3&3],
	}
	if choices&32 != 0 {
		spec.Keep = []string{"ward"}
	}
	if got, err := read(t.Context(), bytes.NewReader(content), "rows", spec); err == nil {
		checkShape(t, got, spec)
	}
}

func FuzzText(f *testing.F) {
	for i, seed := range []string{
		clean, zip(clean), "\ufeffsep=;\r\nward;x;label\r\n\"a\r\n\"\"b\";−1.234,5;TRUE\r\n;;\r\n007;1,234;NA\r\n",
		"\xff\xfex\x00\t\x00l\x00a\x00b\x00e\x00l\x00\r\x001\x00\t\x002\x00", ",x|label|\n0|1 234.5e3|?|\n",
	} {
		f.Add([]byte(seed), uint8(0))
		f.Add([]byte(seed), uint8(9*i))
	}
	f.Fuzz(fuzzRead)
}

// parquetSamples covers every codec, encoding and kind of page, with three rows each.
func parquetSamples(t testing.TB) []string {
	type row struct {
		Label  int64    `parquet:"label,delta"`
		Ward   *string  `parquet:"ward,dict"`
		Prefix string   `parquet:"prefix,delta"`
		Plain  string   `parquet:"plain"`
		Split  float32  `parquet:"split,split"`
		Flag   *bool    `parquet:"flag"`
		Day    int32    `parquet:"day,date"`
		ID     [16]byte `parquet:"id,uuid"`
	}
	rows := []row{{1, new("east"), "aab", "x", 1.5, new(true), 1, [16]byte{1}}, {Label: 900, Prefix: "aac"}, {Ward: new("east"), Plain: "y"}}
	samples := []string{cleanParquet(t)}
	for i, codec := range []compress.Codec{&parquet.Uncompressed, &parquet.Uncompressed, &parquet.Snappy, &parquet.Lz4Raw, &parquet.Zstd, &parquet.Gzip, &parquet.Brotli} {
		var out bytes.Buffer
		if err := parquet.Write(&out, rows, parquet.Compression(codec), parquet.DataPageVersion(1+i%2)); err != nil {
			t.Fatal(err)
		}
		samples = append(samples, withoutChecksums(t, out.Bytes()))
	}
	return samples
}

// withoutChecksums makes the pages like those of most writers, in which damage is not caught at once.
func withoutChecksums(t testing.TB, file []byte) string {
	opened, err := parquet.OpenFile(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range opened.Metadata().RowGroups[0].Columns {
		start := c.MetaData.DataPageOffset
		if c.MetaData.DictionaryPageOffset != 0 {
			start = c.MetaData.DictionaryPageOffset
		}
		for pages := file[start:][:c.MetaData.TotalCompressedSize]; len(pages) > 0; {
			var header format.PageHeader
			body, err := decodeThrift(pages, &header)
			if err != nil {
				t.Fatal(err)
			}
			// A checksum of 0 is none. It is spelt in as many bytes, so that nothing moves.
			sum := binary.AppendVarint(nil, int64(header.CRC))
			if at := bytes.Index(pages[:len(pages)-len(body)], sum); header.CRC != 0 {
				copy(pages[at:], append(bytes.Repeat([]byte{0x80}, len(sum)-1), 0))
			}
			pages = body[header.CompressedPageSize:]
		}
	}
	return string(file)
}

func FuzzParquet(f *testing.F) {
	for _, seed := range parquetSamples(f) {
		f.Add([]byte(seed), uint8(32))
	}
	f.Fuzz(fuzzRead)
}

func TestDamagedParquetNeitherPanicsNorTakesMuchMemory(t *testing.T) {
	spec := Spec{Others: NumberOrText, Ignore: []string{"name"}}
	for k, whole := range parquetSamples(t) {
		if got, err := readText(t, whole, spec); err != nil || got.Rows != 3 {
			t.Fatalf("sample %d: %v", k, err)
		}
		if k > 4 {
			continue // slow to set up, and they take memory only as they fill it
		}
		for i := 4 + k; i < len(whole)-8; i += 5 {
			damaged := []byte(whole)
			copy(damaged[i:], "\xfc\xff\xff\xff\x03") // a huge length of any kind, or the header of a huge list
			before := allocated()
			if got, err := readText(t, string(damaged), spec); err == nil {
				checkShape(t, got, spec)
			}
			if took := allocated() - before; took > 64<<20 {
				t.Fatalf("sample %d, damaged at byte %d, took %d MiB", k, i, took>>20)
			}
		}
	}
}
