package datafile

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

func TestOnlyItsOwnColumnOrTheUserMakesACellThousands(t *testing.T) {
	for _, c := range []struct {
		content string
		decimal Decimal
		want    string
	}{
		{"x;y\n1,234;1\n0,5;1", AnyDecimal, "[1.234 0.5]"},
		{"x;y\n1,234;1\n0.5;1", AnyDecimal, "[1234 0.5]"},
		{"x;y\n999.999;1\n0,5;1", AnyDecimal, "[999999 0.5]"},
		{"x;y\n1,234;1\n-0;1", DecimalPoint, "[1234 0]"},
		{"x;y\n1,234;1\n-0,0;1", DecimalComma, "[1.234 0]"},
		{"x,y\n1.234,1\n950,1", AnyDecimal, "[1.234 950]"},
		{"x\ty\n1.234\t50.5\n2.500\t7\nNA\t1", AnyDecimal, "[1.234 2.5 NaN]"},
		{"x\ty\n1.234\t50,5\n2.5\t7", AnyDecimal, "[1.234 2.5]"},
	} {
		if got := mustRead(t, c.content, Spec{Decimal: c.decimal}); fmt.Sprint(got.Columns[0].Chunks[0]) != c.want {
			t.Errorf("%q: %s, want %s", c.content, dump(got), c.want)
		}
	}
	for _, content := range []string{
		"x\ty\n1.234\t50,5\n2.500\t7",
		"x\ty\n1.234\t50,5\n2.500\t7.5",
		"x\ty\n1.234\t50.5\n950\t7",
		"x;y\n1.234;50.5",
		"x;y\n1,234;0,5",
		"x;y\n1,234;0.5",
		"x,y\n\"1,234\",0.5",
		"x,y\n\"$1,234\",0.5",
	} {
		wantRefusal(t, content, Spec{}, `line 2, column "x"`, "--decimal")
	}
}

func TestAnotherColumnDoesNotMakeACategoryThousands(t *testing.T) {
	spec := Spec{Columns: map[string]Kind{"x": frame.Text}}
	wantRefusal(t, "x;y\na;1\n1.234;50,5\n", spec, `line 3, column "x"`, "--decimal")
	wantColumns(t, "x;y\n1.234;50.5\n", spec, "x [1.234] [[0]]\ny [] [[50.5]]")
	spec.Decimal = DecimalComma
	wantColumns(t, "x;y\n1.234;50,5\n", spec, "x [1234] [[0]]\ny [] [[50.5]]")
}

func TestAColumnsValuesNeverDependOnAnotherColumn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cells := []string{"1.234", "2.500", "1,234", "0.5", "0,5", "950", "", "1.234,5", "1,234.5", "1 234"}
	pick := func() string { return `"` + cells[random.IntN(len(cells))] + `"` }
	compared := 0
	for range 200 {
		x, seen := []string{pick(), pick()}, ""
		for range 6 {
			rows := [][]string{{"x", "y", "z"}, {x[0], pick(), "1"}, {x[1], pick(), "1"}}
			got, err := readText(t, joinRows(rows, []string{",", ";", "\t"}[random.IntN(3)]), Spec{})
			if err != nil {
				continue
			}
			values := fmt.Sprint(got.Columns[0].Chunks)
			if seen != "" && values != seen {
				t.Fatalf("%q read as %s and as %s", x, seen, values)
			}
			seen = values
			compared++
		}
	}
	if compared < 300 {
		t.Errorf("only %d files were read", compared)
	}
}

func joinRows(rows [][]string, separator string) string {
	var out strings.Builder
	for _, row := range rows {
		out.WriteString(strings.Join(row, separator) + "\n")
	}
	return out.String()
}

func TestANumberWithASignReadsAsItIsWritten(t *testing.T) {
	for want, cells := range map[string][]string{
		"8.9":     {"8.90%", "8,9 %", "8,9\u00a0%", "%8,9", "+8.9%", "$8.9", "$ 8.90 ", "8,90 €", "€8.9", "R$ 8,90", "8,90 zł", "kr. 8,90", "8,90 kr.", "CHF 8.90"},
		"-1234.5": {"-$1,234.50", "$-1,234.50", "($1,234.50)", "$ (1,234.50)", "-1.234,50 €", "−1234.5%", "(1234.5%)", "-£ 1234.5", "-1 234,5 $"},
		"0.5":     {".5%", "$.50"},
		"0":       {"$ -", "- €", "-0%"},
	} {
		for _, cell := range cells {
			for _, kind := range []Kind{frame.Number, NumberOrText} {
				wantColumns(t, "x;y\n"+cell+";1\nNA;1\n", Spec{Others: kind}, "x [] [["+want+" NaN]]\ny [] [[1 1]]")
			}
		}
	}
	for _, cell := range []string{"%", "$$", "$5%", "5%%", "5 mg", "<5%", "5-10%", "--5%", "-$-5", "(5)", "NA%", "$true", "5$5", "$5k", "$?", "5e", "ALL 5", "5%."} {
		wantRefusal(t, "x;y\n"+cell+";1\n", Spec{}, "line 2", notANumber)
	}
}

func TestAColumnMustShareOneSign(t *testing.T) {
	many := strings.Repeat("5%\n", 2*frame.ChunkRows)
	for _, kind := range []Kind{frame.Number, NumberOrText} {
		spec := Spec{Others: kind, Threads: 2, Missing: map[string][]string{"x": {"-99"}}}
		wantRefusal(t, "x\n$1\n$7\n5 €\n$4\n", spec, "line 4", "line 2", "differ in their percent or currency sign")
		wantRefusal(t, "x\n"+many+"$5\n"+many, spec, "line 2050", "line 2 differ")
		wantRefusal(t, "x\n"+many+"0.05\n"+many, spec, "line 2050", "line 2,", "100 times")
		wantRefusal(t, "x\n3\n50¢\n", spec, "line 2", "line 3", "100 times")
		wantColumns(t, "x\n$1.50\n7\n2\n", spec, "x [] [[1.5 7 2]]")
		wantColumns(t, "x\n0\n7%\n-99\n", spec, "x [] [[0 7 NaN]]")
	}
}

func TestAmongWordsASignedNumberKeepsItsSpelling(t *testing.T) {
	for _, kind := range []Kind{frame.Text, NumberOrText} {
		got := mustRead(t, "x\n5.0%\n$5\n7.0\nplacebo\n", Spec{Others: kind})
		if dump(got) != "x [$5 5.0% 7 placebo] [[1 0 2 3]]\n" || (got.Columns[0].Mixed != nil) != (kind == NumberOrText) {
			t.Errorf("%s%v", dump(got), got.Columns[0].Mixed)
		}
	}
}
