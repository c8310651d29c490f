package datafile

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

func TestColumnsAreReadByTheirNewNames(t *testing.T) {
	spec := Spec{
		Columns: map[string]Kind{"label": frame.Text}, Ignore: []string{"id"}, Keep: []string{"id"},
		Rename: map[string]string{"KÓR": " Label", "a": "b", "b": "a", "sor  szám": "id"},
	}
	got := mustRead(t, "id,label,a,b,c\nsor szám,kór,a,b, Dose  mg \nSECRET,x,1,2,3\n", spec)
	if dump(got) != "label [x] [[0]]\nb [] [[1]]\na [] [[2]]\ndose mg [] [[3]]\n" || got.Kept[0][0] != "SECRET" {
		t.Errorf("%s%v", dump(got), got.Kept)
	}
	if renamed, plain := got.Column("label").Heading, got.Column("dose mg").Heading; renamed != "Label" || plain != "Dose  mg" {
		t.Errorf("the headings are %q and %q", renamed, plain)
	}
	spec = Spec{Columns: map[string]Kind{"years": frame.Number}, Others: Skip, Rename: map[string]string{"age": "years"}}
	wantColumns(t, cleanParquet(t), spec, "years [] [[63 NaN 41]]")
}

func TestARenameThatCannotWorkIsRefused(t *testing.T) {
	for want, rename := range map[string]map[string]string{
		`--rename finds no column named "agee"`: {"agee": "years"},
		`columns 1 and 2 are both named "DOSE"`: {"age": "DOSE"},
		`columns 1 and 2 are both named "x"`:    {"age": "x", "dose": "x"},
		`columns 1 and 3 are both named "name"`: {"age": "name"},
		"no new name":                           {"age": " "},
		"two new names":                         {"age": "x", "AGE": "y"},
	} {
		wantRefusal(t, "age,dose,name,SECRET\n1,2,3,4\n", Spec{Rename: rename, Ignore: []string{"name"}}, want)
	}
}

func TestFurtherMarksAreMissingInTheirColumnOnly(t *testing.T) {
	for _, kind := range []Kind{frame.Number, NumberOrText} {
		spec := Spec{Others: kind, Missing: map[string][]string{"CHOL": {"Not done", "0", "-9.5"}}}
		wantColumns(t, "chol;x\nnot  DONE;0\n0,0;0\n-9,50;0\n200;0\n", spec, "chol [] [[NaN NaN NaN 200]]\nx [] [[0 0 0 0]]")
	}
	spec := Spec{Columns: map[string]Kind{"ward": frame.Text}, Missing: map[string][]string{"ward": {"unknown", "9"}}}
	wantColumns(t, "ward\nUnknown\n9.0\neast\n", spec, "ward [east] [[NaN NaN 0]]")
	wantRefusal(t, "ward,x\neast,unknown\n", spec, notANumber)
	spec = Spec{Columns: map[string]Kind{"age": frame.Number}, Others: Skip, Missing: map[string][]string{"age": {"63"}}}
	wantColumns(t, cleanParquet(t), spec, "age [] [[NaN NaN 41]]")
}

func TestALegacyEncodingIsReadOnlyByName(t *testing.T) {
	const western, eastern = "coût,ward,label\n5 €,Zürich,0\n", "x,ward,label\n1,東京,0\n"
	windows, _ := charmap.Windows1252.NewEncoder().String(western)
	shiftJIS, _ := japanese.ShiftJIS.NewEncoder().String(eastern)
	in := func(encoding string) Spec {
		spec := testSpec
		spec.Encoding = encoding
		return spec
	}
	for _, content := range []string{windows, gzipped(windows), "\ufeff" + western} {
		wantColumns(t, content, in("CP1252"), dump(mustRead(t, western, testSpec)))
	}
	wantColumns(t, shiftJIS, in("shift_jis"), dump(mustRead(t, eastern, testSpec)))
	for _, content := range []string{windows, shiftJIS, "x,ward,label\n5\x80,a,0\n"} {
		wantRefusal(t, content, testSpec, "not UTF-8", "--encoding")
		wantRefusal(t, content, in("utf-8"), "correct --encoding")
	}
	wantRefusal(t, clean, in("ansi"), `--encoding "ansi" is unknown`, "windows-1252")
}

func TestOtherFormatsGetAShortMessageWithNoBinaryInIt(t *testing.T) {
	junk := strings.Repeat("\x01\xfe,\x00\n\x9b", 300)
	for content, want := range map[string]string{
		"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + junk:                                            ".xls",
		"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!" + strings.Repeat(" ", 600) + junk: "SAS",
		strings.Repeat("\x00", 12) + "\xc2\xea\x81\x60" + junk:                               "SAS",
		gzipped("$FL2@(#) IBM SPSS" + junk):                                                  "SPSS",
		"<stata_dta><header>" + junk:                                                         "Stata",
		"\x72\x02\x01\x00" + junk:                                                            "not text",
		strings.Repeat("a", 2000) + junk:                                                     "not text",
		zipped(t, map[string]string{"rows.csv": clean}):                                      "zip archive",
		zipped(t, map[string]string{"mimetype": "", "content.xml": ""}):                      ".ods",
		zipped(t, map[string]string{"xl/workbook.bin": ""}):                                  ".xlsb",
	} {
		message := wantRefusal(t, content, testSpec, want)
		if len(message) > 200 || strings.ContainsFunc(message, func(c rune) bool { return c < ' ' || c > '~' || c == '\\' }) {
			t.Errorf("%q", message)
		}
	}
}
