package datafile

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// zipped stores the parts unpacked, so that a test or the fuzzer can change their bytes.
func zipped(t testing.TB, parts map[string]string) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		part, err := w.CreateHeader(&zip.FileHeader{Name: name})
		must(t, err)
		_, err = io.WriteString(part, parts[name])
		must(t, err)
	}
	must(t, w.Close())
	return out.String()
}

// A formatted cell has a number format: a code, or the id of a built-in one.
type formatted struct{ value, format any }

type testSheet struct {
	name string
	rows [][]any
}

func workbookOf(t testing.TB, sheets ...testSheet) string {
	book := excelize.NewFile()
	must(t, book.SetSheetName("Sheet1", sheets[0].name))
	for _, sheet := range sheets {
		_, err := book.NewSheet(sheet.name)
		must(t, err)
		for y, row := range sheet.rows {
			for x, value := range row {
				cell, _ := excelize.CoordinatesToCellName(x+1, y+1)
				f, ok := value.(formatted)
				if !ok {
					must(t, book.SetCellValue(sheet.name, cell, value))
					continue
				}
				style := new(excelize.Style)
				style.NumFmt, _ = f.format.(int)
				if code, ok := f.format.(string); ok {
					style.CustomNumFmt = &code
				}
				id, err := book.NewStyle(style)
				must(t, err)
				must(t, book.SetCellValue(sheet.name, cell, f.value))
				must(t, book.SetCellStyle(sheet.name, cell, cell, id))
			}
		}
	}
	out, err := book.WriteToBuffer()
	must(t, err)
	return out.String()
}

func sheetOf(t testing.TB, rows ...[]any) string { return workbookOf(t, testSheet{"SECRET", rows}) }

// partsOf returns the least that makes a workbook, with the XML of its rows and its calculation settings.
func partsOf(rows, calculation string) map[string]string {
	const main = `xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`
	const relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	link := func(kind, target string) string {
		return `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">` +
			`<Relationship Id="r1" Type="` + relation + "/" + kind + `" Target="` + target + `"/></Relationships>`
	}
	return map[string]string{
		"_rels/.rels":                link("officeDocument", "xl/workbook.xml"),
		"xl/_rels/workbook.xml.rels": link("worksheet", "worksheets/sheet1.xml"),
		"xl/workbook.xml": `<workbook ` + main + ` xmlns:r="` + relation + `"><sheets><sheet name="s" sheetId="1" r:id="r1"/></sheets>` +
			calculation + `</workbook>`,
		"xl/worksheets/sheet1.xml": `<worksheet ` + main + `><sheetData>` + rows + `</sheetData></worksheet>`,
	}
}

const labelRow = `<row r="1"><c r="A1" t="inlineStr"><is><t>label</t></is></c><c r="B1" t="inlineStr"><is><t>x</t></is></c></row>`

func secondRow(x string) string { return labelRow + `<row r="2"><c r="A2"><v>1</v></c>` + x + `</row>` }

func cleanWorkbook(t testing.TB) string {
	return sheetOf(t,
		[]any{"Study 7: label, by ward"}, nil,
		[]any{"age", "dose mg", "smoker", "ward", "label", "name"},
		[]any{63, formatted{1.5, 1}, true, "east", "ill", time.Date(2024, 1, 2, 0, 0, 0, 0, time.UTC)},
		nil,
		[]any{nil, formatted{1.234, `0.0 "mg"`}, false, 7, "well"},
		[]any{" 41", formatted{-2500.25, 44}, "NA", nil, "ill"})
}

func TestAWorkbookReadsLikeTheCleanFile(t *testing.T) {
	spec := testSpec
	for _, spec.Decimal = range []Decimal{AnyDecimal, DecimalPoint, DecimalComma} {
		wantColumns(t, cleanWorkbook(t), spec, dump(mustRead(t, clean, testSpec)))
	}
}

func TestACellIsSpelledAsInACSVFile(t *testing.T) {
	moment := time.Date(2024, 3, 4, 15, 6, 7, 0, time.UTC)
	cells := map[string]any{
		"8.90%": formatted{0.089, 10}, "-7%": formatted{-0.07, 9}, "12.3456%": formatted{0.123456, `0.0\ %;[Red]-0.0\ %`}, "0%": formatted{0, 9},
		"8.9": formatted{8.9, `0.0"%"`}, "1234567.891": formatted{1234567.891, `#,##0,"k"`}, "5": formatted{5, `[$€-407]0 "days"`},
		"2024-03-04": formatted{moment, 14}, "2024-03-04 15:06:07": formatted{moment, "d.m.yy h:mm"}, "15:06:07": formatted{moment, 18},
		"2023-03-15": formatted{45000, "mmm"}, "36:00:00": formatted{1.5, "[h]:mm"}, "007": formatted{"007", 14}, "TRUE": true, "0.0000001": 1e-7,
	}
	for want, cell := range cells {
		if got := mustRead(t, sheetOf(t, []any{"x"}, []any{cell}), Spec{Others: Skip, Keep: []string{"x"}}); got.Kept[0][0] != want {
			t.Errorf("%v is %q, want %q", cell, got.Kept[0][0], want)
		}
	}
}

func TestRandomSheetsReadLikeTheirCSV(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	spec := Spec{Columns: map[string]Kind{"ward": frame.Text}, Threads: 2}
	for _, n := range []int{0, 1, 7, 40, frame.ChunkRows + 3} {
		rows, text := [][]any{{"x", "rate", "ward"}}, [][]string{{"x", "rate", "ward"}}
		for range n {
			x, rate, ward := random.NormFloat64()*1e3, float64(random.IntN(40000)-9999), []string{"a", "7.0", ""}[random.IntN(3)]
			rows = append(rows, []any{formatted{x, []int{0, 2, 3, 11, 12, 40}[random.IntN(6)]}, formatted{rate / 1e4, 9}, ward})
			text = append(text, []string{strconv.FormatFloat(x, 'g', -1, 64), fmt.Sprintf("%.2f%%", rate/100), ward})
		}
		wantColumns(t, sheetOf(t, rows...), spec, dump(mustRead(t, joinRows(text, ","), spec)))
	}
}

func TestAFormulaGivesItsStoredResult(t *testing.T) {
	const uncalculated = `<calcPr fullCalcOnLoad="1"/>`
	for cell, want := range map[string]string{
		`<c r="B2"><f>A2*2.5</f><v>2.5</v></c>`:      "2.5",
		`<c r="B2" t="b"><f>A2=1</f><v>1</v></c>`:    "1",
		`<c r="B2" t="e"><f>NA()</f><v>#N/A</v></c>`: "NaN",
		`<c r="B2" t="str"><f>""</f><v></v></c>`:     "NaN",
		`<c r="B2"><f>A2-1</f><v>0</v></c>`:          "0",
	} {
		wantColumns(t, zipped(t, partsOf(secondRow(cell), "")), Spec{}, "label [] [[1]]\nx [] [["+want+"]]")
	}
	wantColumns(t, zipped(t, partsOf(secondRow(""), uncalculated)), Spec{}, "label [] [[1]]\nx [] [[NaN]]")
	wantRefusal(t, zipped(t, partsOf(secondRow(`<c r="B2" t="e"><v>#DIV/0!</v></c>`), "")), Spec{}, `row 2, column "x"`, notANumber)
	for _, result := range []string{"<v/>", "<v>0</v>"} {
		wantRefusal(t, zipped(t, partsOf(secondRow(`<c r="B2"><f>A2*2</f>`+result+`</c>`), uncalculated)), Spec{}, "never calculated")
	}
}

func TestAStoredNumberIsNeverTakenForThousands(t *testing.T) {
	book := sheetOf(t, []any{"x"}, []any{1.234}, []any{"1.234"}, []any{"0,5"})
	wantRefusal(t, book, Spec{}, "row 2", "--decimal")
	wantColumns(t, book, Spec{Decimal: DecimalComma}, "x [] [[1.234 1234 0.5]]")
}

func TestAProblemInASheetHasItsPlace(t *testing.T) {
	header := []any{"x", "y"}
	for want, row := range map[string][]any{
		`sheet 1, row 4, column "y": holds text`:  {1, "SECRET"},
		`sheet 1, row 4, column "x": holds text`:  {formatted{45000, 14}, 1},
		"sheet 1, row 4: has a value in column 4": {1, 2, nil, 3},
	} {
		book := sheetOf(t, header, []any{1, 2}, nil, row, []any{1, 2})
		if message := wantRefusal(t, book, Spec{Columns: map[string]Kind{"y": frame.Number}}, want); !strings.Contains(message, `"SECRET"`) {
			t.Errorf("the owner is not told the sheet: %s", message)
		}
	}
}

func TestTheSheetIsTheNamedOneOrTheOnlyOneWithRows(t *testing.T) {
	empty := testSheet{"Empty", [][]any{{" ", formatted{nil, 2}}}}
	first, second := testSheet{"SECRET 1", [][]any{{"x"}, {1}}}, testSheet{"SECRET 2", [][]any{{"x"}, {2}}}
	wantColumns(t, workbookOf(t, empty, second), Spec{}, "x [] [[2]]")
	all := workbookOf(t, empty, first, second)
	wantColumns(t, all, Spec{Sheet: "secret 2"}, "x [] [[2]]")
	wantRefusal(t, all, Spec{Sheet: "Empty"}, "empty")
	wantRefusal(t, workbookOf(t, empty), Spec{}, "empty")
	for _, name := range []string{"", "SECRET 3"} {
		if message := wantRefusal(t, all, Spec{Sheet: name}, "--sheet"); !strings.Contains(message, `"SECRET 1", "SECRET 2"`) {
			t.Errorf("the sheets are not listed: %s", message)
		}
	}
}

func TestASheetsTotalsAndBlankRowsCountAsInText(t *testing.T) {
	book := sheetOf(t, []any{"x", "y"}, []any{10, 311}, nil, []any{20, 250}, []any{"Total", 561}, nil, []any{"A note"}, []any{formatted{nil, 2}})
	wantColumns(t, book, Spec{}, "x [] [[10 20]]\ny [] [[311 250]]")
	wantColumns(t, book, Spec{BlankRows: true}, "x [] [[10 NaN 20 NaN NaN NaN]]\ny [] [[311 NaN 250 561 NaN NaN]]")
}

func TestADamagedWorkbookIsRefused(t *testing.T) {
	whole := zipped(t, partsOf(secondRow(`<c r="B2"><v>25</v></c>`), ""))
	wantRefusal(t, strings.Replace(whole, "<v>25<", "<v>26<", 1), Spec{}, "damaged")
	wantRefusal(t, whole[:len(whole)/2], Spec{}, "damaged")
}

func TestALargeSheetLeavesNoTemporaryFile(t *testing.T) {
	testenv.Slow(t)
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	parts := partsOf(secondRow(`<c r="B2"><v>2</v></c>`), "")
	parts["xl/worksheets/sheet1.xml"] += strings.Repeat(" ", maxPartInMemory)
	wantColumns(t, zipped(t, parts), Spec{}, "label [] [[1]]\nx [] [[2]]")
	parts["xl/styles.xml"] = "<"
	wantRefusal(t, zipped(t, parts), Spec{}, "damaged")
	if left, err := os.ReadDir(folder); err != nil || len(left) > 0 {
		t.Errorf("%v, %v", left, err)
	}
}

func FuzzWorkbook(f *testing.F) {
	f.Add([]byte(cleanWorkbook(f)), uint8(0))
	f.Add([]byte(zipped(f, partsOf(secondRow(""), ""))), uint8(4))
	f.Fuzz(fuzzRead)
}

// FuzzSheet packs its input itself, since a changed archive seldom gets past the checksums.
func FuzzSheet(f *testing.F) {
	for i, cell := range []string{
		`<c r="B2"><f>A2</f><v/></c>`, `<c r="B2" t="s"><v>9</v></c>`, `<c r="XFD2" s="7" t="d"><v>2024-01-02</v></c>`,
		`<c><v>1.234</v></c></row><row r="9"><c t="b"><v>1</v></c><c t="e"><v>#N/A</v></c>`,
	} {
		f.Add(secondRow(cell), uint8(9*i))
	}
	f.Fuzz(func(t *testing.T, rows string, choices uint8) {
		fuzzRead(t, []byte(zipped(t, partsOf(rows, `<calcPr fullCalcOnLoad="1"/>`))), choices)
	})
}
