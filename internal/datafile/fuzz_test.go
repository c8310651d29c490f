package datafile

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"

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
		Columns: map[string]Kind{"label": NumberOrText}, Ignore: []string{"name"}, BlankRows: choices&4 != 0, Memory: 256 << 20,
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
		clean, gzipped(clean), "\ufeffsep=;\r\nward;x;label\r\n\"a\r\n\"\"b\";−1.234,5;TRUE\r\n;;\r\n007;1,234;NA\r\n",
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
		samples = append(samples, out.String())
	}
	return samples
}

func FuzzParquet(f *testing.F) {
	for i, sample := range parquetSamples(f) {
		f.Add([]byte(sample), uint8(32*(i%2)))
	}
	f.Fuzz(func(t *testing.T, content []byte, choices uint8) {
		before := allocated()
		fuzzRead(t, content, choices)
		took := allocated() - before
		if took > 1<<30 {
			t.Errorf("reading %d bytes took %d MiB", len(content), took>>20)
		}
	})
}

func TestEveryKindOfParquetIsReadAndACutOneIsRefused(t *testing.T) {
	spec := Spec{Others: NumberOrText, Ignore: []string{"name"}}
	for k, whole := range parquetSamples(t) {
		got, err := readText(t, whole, spec)
		if err != nil || got.Rows != 3 {
			t.Fatalf("sample %d: %v", k, err)
		}
		checkShape(t, got, spec)
		for length := 4; length < len(whole); length += 37 {
			_, err := readText(t, whole[:length], spec)
			if !strings.Contains(fmt.Sprint(err), "damaged or cut short") {
				t.Fatalf("sample %d, cut to %d bytes: %v", k, length, err)
			}
		}
	}
}
