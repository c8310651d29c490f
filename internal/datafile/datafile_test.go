package datafile

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

var testSpec = Spec{Columns: map[string]Kind{"label": NumberOrText, "ward": frame.Text}, Ignore: []string{"name"}, Threads: 2}

func readText(t testing.TB, content string, spec Spec) (*Table, error) {
	return read(t.Context(), strings.NewReader(content), "rows", spec)
}

func dump(t *Table) string {
	var out strings.Builder
	for _, c := range t.Columns {
		fmt.Fprintln(&out, frame.Key(c.Name), c.Words, c.Chunks)
	}
	return out.String()
}

func gzipped(content string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return out.String()
}

func mustRead(t *testing.T, content string, spec Spec) *Table {
	t.Helper()
	got, err := readText(t, content, spec)
	if err != nil {
		t.Fatalf("%.80q: %v", content, err)
	}
	return got
}

// wantColumns fails unless the file reads as the dump.
func wantColumns(t *testing.T, content string, spec Spec, want string) {
	t.Helper()
	got, err := readText(t, content, spec)
	if err != nil {
		t.Errorf("%.80q: %v", content, err)
	} else if strings.TrimSpace(dump(got)) != strings.TrimSpace(want) {
		t.Errorf("%.80q: got\n%.500swant\n%.500s", content, dump(got), want)
	}
}

// wantRefusal fails unless what other parties are told has all the parts, and no SECRET. It returns the owner's message.
func wantRefusal(t *testing.T, content string, spec Spec, parts ...string) string {
	t.Helper()
	_, err := readText(t, content, spec)
	public := fmt.Sprint(err)
	if inFile, ok := errors.AsType[*frame.Error](err); ok {
		public = inFile.Public()
	}
	for _, part := range parts {
		if !strings.Contains(public, part) || strings.Contains(public, "SECRET") {
			t.Errorf("%.80q: got %s, want %s", content, public, part)
		}
	}
	return fmt.Sprint(err)
}

const clean = "age,dose mg,smoker,ward,label\n63,1.5,1,east,ill\n,1.234,0,7,well\n41,-2500.25,,,ill\n"

func cleanParquet(t testing.TB) string {
	type row struct {
		Age    *int32  `parquet:"age"`
		Dose   int64   `parquet:"dose mg,decimal(3:12)"`
		Smoker *bool   `parquet:"smoker"`
		Ward   *string `parquet:"ward,dict"`
		Label  string  `parquet:"label,zstd"`
		Name   []int32 `parquet:"name,list"`
	}
	var out bytes.Buffer
	err := parquet.Write(&out, []row{
		{new(int32(63)), 1500, new(true), new("east"), "ill", nil},
		{nil, 1234, new(false), new("7"), "well", []int32{1, 2}},
		{new(int32(41)), -2500250, nil, nil, "ill", nil},
	}, parquet.MaxRowsPerRowGroup(2))
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestFilesAsPeopleSaveThemReadLikeTheCleanOne(t *testing.T) {
	const want = "age [] [[63 NaN 41]]\ndose mg [] [[1.5 1.234 -2500.25]]\nsmoker [] [[1 0 NaN]]\nward [7 east] [[1 0 NaN]]\nlabel [ill well] [[0 1 0]]\n"
	tabs := strings.ReplaceAll(clean, ",", "\t")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(tabs, "\n", "\r\n"))
	german := strings.NewReplacer(",", ";", ".", ",").Replace(clean)
	for name, content := range map[string]string{
		"clean":                clean,
		"byte-order mark":      "\ufeff" + clean,
		"UTF-16 from Excel":    utf16,
		"CRLF":                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline":     strings.TrimSpace(clean),
		"tabs":                 tabs,
		"gzip":                 gzipped(clean),
		"Parquet":              cleanParquet(t),
		"decimal commas":       german,
		"grouped by points":    strings.Replace(german, "2500", "2.500", 1),
		"grouped by commas":    strings.Replace(clean, "-2500.25", `"-2,500.25"`, 1),
		"grouped by spaces":    strings.Replace(german, "-2500", "−2\u202f500", 1),
		"title":                "Study \"7\": label, by ward\nlabel,,,,\n\n" + clean,
		"separator line":       "sep=;\n" + german,
		"empty rows":           strings.ReplaceAll(clean, "\n", "\n\n,,,,\n  \n"),
		"trailing separators":  strings.ReplaceAll(clean, "\n", ",\n"),
		"header spelling":      strings.Replace(clean, "age,dose mg,smoker,ward,label", " AGE ,Dose\u00a0 MG,Smoker, Ward,LABEL ", 1),
		"quotes and spaces":    `"age", "dose mg","smoker","ward","label"` + "\n\"63\", 1.5 ,1,\" east\",ill \n\"\",1.234,0,7,well\n41,-2500.25,,,ill\n",
		"marks and spellings":  "age,dose mg,smoker,ward,label\n63.0,+15e-1,TRUE,east,ill\n?,1.2340,false,7.0,well\n041,-2.50025E3,NA,NA,ill\n",
		"row numbers":          ",age,dose mg,smoker,ward,label\n0,63,1.5,1,east,ill\n1,,1.234,0,7,well\n2,41,-2500.25,,,ill\n",
		"ignored, with quotes": "name,age,dose mg,smoker,ward,label\n\"a,\n\"\"b\",63,1.5,1,east,ill\n\xe9,,1.234,0,7,well\nc,41,-2500.25,,,ill\n",
	} {
		if got, err := readText(t, content, testSpec); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if dump(got) != want {
			t.Errorf("%s:\n%s", name, dump(got))
		}
	}
}

func TestBadFilesGetAMessageThatSaysWhereAndShowsNoCellToOthers(t *testing.T) {
	long := "x,ward,label\n" + strings.Repeat("1,a,0\n\n", 3000)
	for content, want := range map[string]string{
		"title\nx,y,z,ward,label\n1,2,3,a,0\n\n1,SECRET,SECRET,a,0\n": `line 5, column "y": holds text`,
		"x,z,ward,label\nSECRET,SECRET,a,0\n":                         `also text in "z"`,
		long + "SECRET,a,0\n" + long:                                  `line 6002, column "x"`,
		"x,ward,label\n1,SECRET\n":                                    "line 2: has 2 cells",
		"x,ward,label\n1,5,SECRET,0\n":                                "line 2: has 4 cells",
		"x,ward,label\n1,\"SECRET,0\n2,a,1\n":                         "line 2: extraneous or missing",
		"x,ward,label\n-Inf,a,0\n":                                    "infinite",
		"x,ward,label\n1e39,a,0\n":                                    "infinite",
		"x,ward,label\n0x10,a,0\n":                                    "holds text",
		"x,ward,label\n1,SECRET\xe9,0\n":                              "not UTF-8",
		"x;ward;label\n7;a;0\n1,234;a;0\n":                            `line 3, column "x": the mark before`,
		"x;ward;label\n1.234;a;0\n":                                   "--decimal",
		"x\tward\tlabel\n950\ta\t0\n1.234\ta\t0\n":                    "--decimal",
		"x,y,ward,label\n1.234,\"1,5\",a,0\n":                         `column "x": the mark before`,
		"x;ward;label\n1.5;a;0\n1,5;a;0\n":                            "differ in their decimal mark",
		"x,X,ward,label\n":                                            "columns 1 and 2 have the same name",
		"x,,ward,label\n1,SECRET,a,0\n":                               "column 2, which has no name",
		"1,SECRET,0\n":                                                `no column is named "label", "ward"`,
		"\n":                                                          "empty",
		"x,ward,label\r\n1,a,0\r\nSECRET,a,0\r\n":                     "line 3",
		"x,ward,label\n1,\"" + strings.Repeat(strings.Repeat("SECRET", 100)+"\n", maxRowBytes/600): "line 2: extraneous or missing",
		"PK\x03\x04":          "workbook",
		gzipped(long)[:60]:    "cut short",
		cleanParquet(t)[:200]: "damaged",
	} {
		wantRefusal(t, content, testSpec, "rows", want)
	}
}

func TestARowThatHoldsAColumnsNameIsNotTheHeader(t *testing.T) {
	got, err := readText(t, ",2020,2021,disease\nr1,low,low,disease\nr2,low,high,none\n", Spec{Columns: map[string]Kind{"disease": frame.Text}, Others: frame.Text})
	if err != nil || got.Rows != 2 || got.Column("2020") == nil {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestACodeHasOneNameWhateverTheFilesDecimalMark(t *testing.T) {
	for _, content := range []string{"x,ward,label\n1.5,250.10,0\n", "x;ward;label\n1,5;250.10;0\n"} {
		if got, err := readText(t, content, testSpec); err != nil || got.Column("ward").Words[0] != "250.1" {
			t.Errorf("%q: %v, %v", content, got, err)
		}
	}
}

func TestNumbersReadAsStrconvReadsThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cell := rapid.StringMatching(`[-+]?([0-9]{1,12}(\.[0-9]{0,12})?|\.[0-9]{1,17})([eE][-+]?[0-9]{1,2})?`).Draw(t, "cell")
		want, _ := strconv.ParseFloat(cell, 64)
		for _, spelling := range []string{cell, strings.Replace(cell, ".", ",", 1)} {
			if got, s := parseNumber(spelling, AnyDecimal); s == notNumber || got != want {
				t.Fatalf("%s read as %v", spelling, got)
			}
		}
	})
}

func TestARowOfMissingValuesCountsWhereItCanBeARealOne(t *testing.T) {
	spec := Spec{Columns: map[string]Kind{"x": frame.Number, "y": frame.Number}, Others: Skip, BlankRows: true}
	for content, want := range map[string]int{"x,y\n1,2\n,\n\n3,4\n": 3, "id,x,y\na,1,2\n,,\nb,,\n": 2} {
		if got, err := readText(t, content, spec); err != nil || got.Rows != want {
			t.Errorf("%q: %+v, %v", content, got, err)
		}
	}
}

func TestInertDisarmsFormulasAndLeavesNumbers(t *testing.T) {
	for text, want := range map[string]string{"=1+1": "'=1+1", "\t@SUM(A1)": "'\t@SUM(A1)", "-2+3": "'-2+3", "-1.5": "-1.5", "a=b": "a=b", "+NA": "'+NA", "x;=1+1": "x;'=1+1", "a\x1b[2J\u009bb\nc": `a\x1b[2J\u009bb` + "\nc", "": ""} {
		if got := Inert(text); got != want {
			t.Errorf("Inert(%q) = %q", text, got)
		}
	}
}
