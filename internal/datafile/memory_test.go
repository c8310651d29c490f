package datafile

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go/format"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// workbookClaiming returns a small archive that lists a part of that size.
func workbookClaiming(t *testing.T, part string, size uint64) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	_, err := w.Create("xl/workbook.xml")
	must(t, err)
	_, err = w.CreateRaw(&zip.FileHeader{Name: part, UncompressedSize64: size})
	must(t, err)
	must(t, w.Close())
	return out.String()
}

// sparseSheet is small, but all of its empty cells take memory.
func sparseSheet(t *testing.T, columns, rows int) string {
	var header strings.Builder
	for i := range columns {
		fmt.Fprintf(&header, `<c t="str"><v>x%d</v></c>`, i)
	}
	var body strings.Builder
	for i := range rows {
		fmt.Fprintf(&body, `<row r="%d"><c><v>1</v></c></row>`, i+2)
	}
	return zipped(t, partsOf(`<row r="1">`+header.String()+"</row>"+body.String(), ""))
}

func TestInputThatCannotFitIsRefusedBeforeTheMemoryIsTaken(t *testing.T) {
	testenv.Slow(t)
	const limit = 64 << 20
	manyRows := gzipped("x,y\n") + strings.Repeat(gzipped(strings.Repeat("1,0\n", 1<<18)), 1600)
	for name, content := range map[string]string{
		"400 million rows in gzip": manyRows,
		"a Parquet footer":         withFooter(t, cleanParquet(t), func(f *format.FileMetaData) { f.NumRows = frame.MaxRows }),
		"a workbook's strings":     workbookClaiming(t, "xl/sharedStrings.xml", 1<<30),
	} {
		before := allocated()
		wantRefusal(t, content, Spec{Memory: limit}, "needs at least", "64 MiB is free")
		if took := allocated() - before; took > limit {
			t.Errorf("%s: took %d MiB", name, took>>20)
		}
	}
	wantRefusal(t, sparseSheet(t, 2000, 40_000), Spec{Memory: 4 * limit}, "needs at least 3", "256 MiB is free")
	wantRefusal(t, workbookClaiming(t, "xl/worksheets/sheet1.xml", maxUnpacked+1), Spec{}, "4 GiB allowed")
}

type pipe struct{ *strings.Reader }

func (pipe) Seek(int64, int) (int64, error) { return 0, errors.New("illegal seek") }

func TestWordsKeptCellsAndPipesCountAgainstTheMemory(t *testing.T) {
	testenv.Slow(t)
	var text strings.Builder
	type row struct{ X, ID string }
	var rows []row
	text.WriteString("x,id\n")
	for i := range 20_000 {
		rows = append(rows, row{"1", fmt.Sprintf("p%0200d", i)})
		text.WriteString("1," + rows[i].ID + "\n")
	}
	ignored := Spec{Ignore: []string{"id"}, Memory: 2 << 20}
	for _, content := range []string{text.String(), parquetOf(t, rows)} {
		mustRead(t, content, ignored)
		wantRefusal(t, content, Spec{Others: frame.Text, Memory: ignored.Memory}, "needs at least")
		wantRefusal(t, content, Spec{Others: Skip, Keep: []string{"id"}, Memory: ignored.Memory}, "needs at least")
	}
	_, err := read(t.Context(), pipe{strings.NewReader("x\n" + strings.Repeat("1\n", 1<<20))}, "rows", ignored)
	if !strings.Contains(fmt.Sprint(err), "needs at least") {
		t.Errorf("from a pipe: %v", err)
	}
}

func TestLinesThatAreNoRowsDoNotCountAgainstTheMemory(t *testing.T) {
	testenv.Slow(t)
	content := "x,id\n" + strings.Repeat("1,\n", 150_000) + "1,\"" + strings.Repeat("a\n", 200_000) + "\"\n" + strings.Repeat(" ,\n", 600_000)
	if got := mustRead(t, content, Spec{Ignore: []string{"id"}, Memory: 2 << 20}); got.Rows != 150_001 {
		t.Errorf("got %d rows", got.Rows)
	}
}

// heapAtEnd measures the live heap when the last of a file is read.
type heapAtEnd struct {
	*strings.Reader
	live uint64
}

func (h *heapAtEnd) Read(p []byte) (int, error) {
	n, err := h.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		h.live = liveHeap()
	}
	return n, err
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestACellOfTextTakesLessThanAString(t *testing.T) {
	testenv.Slow(t)
	const rows, columns = 300_000, 8
	file := &heapAtEnd{Reader: strings.NewReader("a,b,c,d,e,f,g,h\n" + strings.Repeat("x,y,x,y,x,y,x,y\n", rows))}
	before := liveHeap()
	_, err := read(t.Context(), file, "rows", Spec{Others: frame.Text})
	must(t, err)
	if each := (int64(file.live) - int64(before)) / (rows * columns); each < 4 || each > 12 {
		t.Errorf("a cell takes %d bytes", each)
	}
}
