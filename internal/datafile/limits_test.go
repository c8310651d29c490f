package datafile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/metrics"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func headerOf(columns int) string {
	var out strings.Builder
	for i := range columns - 2 {
		fmt.Fprintf(&out, "x%d,", i)
	}
	return out.String() + "ward,label\n"
}

// withFooter returns a Parquet file with a changed footer.
func withFooter(t *testing.T, content string, change func(*format.FileMetaData)) string {
	file := []byte(content)
	start := len(file) - 8 - int(binary.LittleEndian.Uint32(file[len(file)-8:]))
	var footer format.FileMetaData
	if err := thrift.Unmarshal(new(thrift.CompactProtocol), file[start:len(file)-8], &footer); err != nil {
		t.Fatal(err)
	}
	change(&footer)
	changed, err := thrift.Marshal(new(thrift.CompactProtocol), &footer)
	if err != nil {
		t.Fatal(err)
	}
	return string(file[:start]) + string(binary.LittleEndian.AppendUint32(changed, uint32(len(changed)))) + "PAR1"
}

func TestFilesPastALimitAreRefusedInBoundedMemory(t *testing.T) {
	testenv.Slow(t)
	rows := func(n int64) string {
		return withFooter(t, cleanParquet(t), func(f *format.FileMetaData) { f.NumRows = n })
	}
	huge := withFooter(t, cleanParquet(t), func(f *format.FileMetaData) {
		f.RowGroups[0].Columns[0].MetaData.TotalUncompressedSize = maxColumnChunk + 1
	})
	commas := strings.Repeat(",", maxRowBytes/2)
	for name, c := range map[string]struct {
		content, want string
		mebibytes     uint64 // allocated in all, which is several times what is held at once
	}{
		"one column too many":     {headerOf(maxColumns + 1), "50000 columns allowed", 128},
		"a header of separators":  {"ward,label" + commas, "50000 columns allowed", 384},
		"a row of separators":     {"ward,label\n\"a\",0" + commas, "50000 columns allowed", 384},
		"a row with no end":       {"x,ward,label\n1," + strings.Repeat("a", 4*maxRowBytes), "longer than the 16 MiB", 512},
		"a header too far down":   {strings.Repeat("title\n", headerLines) + clean, "no column is named", 64},
		"too many rows":           {rows(frame.MaxRows + 1), "1073741823 rows allowed", 64},
		"rows that are not there": {rows(frame.MaxRows), "damaged", 64},
		"a huge row group":        {huge, "over 1 GiB", 64},
		"a huge footer":           {"PAR1....\xff\xff\xff\x7fPAR1", "damaged", 64},
	} {
		before := allocated()
		_, err := readText(t, c.content, testSpec)
		if took := (allocated() - before) >> 20; !strings.Contains(fmt.Sprint(err), c.want) || took > c.mebibytes {
			t.Errorf("%s: took %d MiB and got %v, want %q", name, took, err, c.want)
		}
	}
}

func TestFilesAtTheLimitsAreRead(t *testing.T) {
	testenv.Slow(t)
	for name, content := range map[string]string{
		"the most columns":      headerOf(maxColumns) + strings.Repeat("1.5,", maxColumns) + "\n",
		"separators in quotes":  "ward,name,label\n\"a\",\"\"\"" + strings.Repeat(",", 4*maxColumns) + "\",0\n",
		"the lowest header row": strings.Repeat("title\n", headerLines-1) + "ward,label\na,0\n",
	} {
		if got, err := readText(t, content, testSpec); err != nil || got.Rows != 1 {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTextIsRefusedAtTheFirstRowPastTheLimit(t *testing.T) {
	r := &reader{Table: newTable("")}
	r.Rows = frame.MaxRows - 1
	err := r.readFormat(t.Context(), strings.NewReader("x\n1\n2\n3\n"))
	if !errors.Is(err, errTooManyRows) || r.Rows != frame.MaxRows {
		t.Errorf("after %d rows: %v", r.Rows, err)
	}
}
