package datafile

import (
	"bytes"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/lz4"
	"github.com/parquet-go/parquet-go/compress/snappy"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

func parquetOf[T any](t *testing.T, rows []T, options ...parquet.WriterOption) string {
	var out bytes.Buffer
	must(t, parquet.Write(&out, rows, options...))
	return out.String()
}

func TestFloat16IsANumber(t *testing.T) {
	type row struct{ X [2]byte }
	file := withFooter(t, parquetOf(t, []row{{[2]byte{0, 0x3e}}, {}, {[2]byte{0, 0xc0}}}), func(f *format.FileMetaData) {
		f.Schema[1].LogicalType.Value = new(format.Float16Type)
	})
	got := mustRead(t, file, Spec{Keep: []string{"x"}})
	if dump(got) != "x [] [[1.5 0 -2]]\n" || joinRows(got.Kept, " ") != "1.5 0 -2\n" {
		t.Errorf("%s%q", dump(got), got.Kept)
	}
}

// olderLZ4 writes what fastparquet does for "lz4".
type olderLZ4 struct{ lz4.Codec }

func (*olderLZ4) CompressionCodec() format.CompressionCodec { return format.Lz4 }

// terseSnappy writes no bytes for no values.
type terseSnappy struct{ snappy.Codec }

func (c *terseSnappy) Encode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return dst[:0], nil
	}
	return c.Codec.Encode(dst, src)
}

func TestRareButValidParquetIsRead(t *testing.T) {
	type row struct{ X *float32 }
	wantColumns(t, parquetOf(t, []row{{new(float32(2))}}, parquet.Compression(new(olderLZ4))), Spec{}, "x [] [[2]]")
	wantColumns(t, parquetOf(t, []row{{}}, parquet.Compression(new(terseSnappy)), parquet.DataPageVersion(2)), Spec{}, "x [] [[NaN]]")
}

func TestTheIndexOfADataFrameIsReadOnlyByName(t *testing.T) {
	type row struct{ X, Patient int32 }
	file := parquetOf(t, []row{{1, 70}}, parquet.KeyValueMetadata("pandas", `{"index_columns": [{"kind": "range", "name": "X"}, "Patient"]}`))
	got := mustRead(t, file, Spec{Keep: []string{"patient"}})
	if dump(got) != "x [] [[1]]\n" || got.Skipped[0] != "Patient" || got.Kept[0][0] != "70" {
		t.Errorf("%s%v%v", dump(got), got.Skipped, got.Kept)
	}
	wantColumns(t, file, Spec{Columns: map[string]Kind{"patient": frame.Number}}, "x [] [[1]]\npatient [] [[70]]")
}
