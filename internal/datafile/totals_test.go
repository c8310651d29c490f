package datafile

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var staysSpec = Spec{Columns: map[string]Kind{"cost": NumberOrText, "ward": frame.Text}, Ignore: []string{"stay"}, Threads: 2}

const staysHeader = "stay,ward,age,days,cost\n"

// stays returns rows for staysHeader, and the sums of their numbers.
func stays(rows int) (text string, age, days, cost int) {
	random := rand.New(rand.NewPCG(uint64(rows), 0))
	var out strings.Builder
	for i := range rows {
		a, d := 20+random.IntN(70), 1+random.IntN(20)
		fmt.Fprintf(&out, "%d,w%d,%d,%d,%d\n", i, i%3, a, d, 400*d+11*a)
		age += a
		days += d
		cost += 400*d + 11*a
	}
	return out.String(), age, days, cost
}

func TestACertainTotalsRowIsDropped(t *testing.T) {
	for _, n := range []int{5, 200, frame.ChunkRows - 1, frame.ChunkRows, frame.ChunkRows + 1} {
		rows, age, days, cost := stays(n)
		want := dump(mustRead(t, staysHeader+rows, staysSpec))
		sums := fmt.Sprintf("%d,%d,%d\n", age, days, cost)
		for _, end := range []string{
			"Total,," + sums,
			",Összesen:," + sums,
			"Jumla,," + sums,
			",," + sums,
			"Total,," + sums + "\n,,,,\nSource: the registry, 2024\n,,Exported by,Ann,\n",
			fmt.Sprintf(",,TOTAL,,%d\n", cost),
			fmt.Sprintf(",,%d,%d,Total\n", age, days),
			fmt.Sprintf("Grand total,,%.1f,%d,$%d\n", float64(age)/float64(n), days, cost),
		} {
			got := mustRead(t, staysHeader+rows+end, staysSpec)
			checkShape(t, got, staysSpec)
			if dump(got) != want || !strings.Contains(got.Dropped, fmt.Sprintf("totals in line %d", n+2)) {
				t.Errorf("%d rows and %q: got %d rows; %s", n, end, got.Rows, got.Dropped)
			}
		}
	}
	wantColumns(t, "id,x,y\na,1,10\nb,2,30\nTotal,3,40\n", Spec{Ignore: []string{"id"}}, "x [] [[1 2]]\ny [] [[10 30]]")
}

func TestALikelyTotalsRowIsRefusedWithItsLine(t *testing.T) {
	rows, age, days, cost := stays(50)
	sums := func(factor float64) string {
		return fmt.Sprintf("%.2f,%.2f,%.2f\n", factor*float64(age), factor*float64(days), factor*float64(cost))
	}
	for content, line := range map[string]int{
		rows + "Total,,,,50\n":                             52,
		rows + ",,,,Total\n":                               52,
		"All,," + sums(1) + rows:                           2,
		rows + "East,," + sums(1) + rows:                   52,
		rows + ",," + sums(1) + rows + ",," + sums(1):      52,
		rows + "Total,," + sums(1) + "Mean,," + sums(0.02): 52,
		rows + "Total,," + sums(1.3):                       52,
		rows + "Grand Total,," + sums(0.02):                52,
		rows + fmt.Sprintf(",,,,%d\n", cost):               52,
		rows + fmt.Sprintf(",,0,0,%d\nA note\n", cost):     52,
	} {
		wantRefusal(t, staysHeader+content, staysSpec, fmt.Sprintf("line %d: looks like a row of totals", line))
	}
}

func TestNotesWithoutATotalsRowAreStillRefused(t *testing.T) {
	rows, _, _, _ := stays(50)
	wantRefusal(t, staysHeader+rows+"SECRET\n", staysSpec, "line 52: has 1 cells")
	wantRefusal(t, staysHeader+rows+",,SECRET,,\n", staysSpec, `line 52, column "age"`)
	wantRefusal(t, staysHeader+rows+strings.Repeat("SECRET\n", 3*maxNotes), staysSpec, "line 52: has 1 cells")
}

func TestATotalsRowInParquetIsDropped(t *testing.T) {
	type row struct{ X, Y float64 }
	var out bytes.Buffer
	if err := parquet.Write(&out, []row{{10.5, 311}, {20, 250}, {15.25, 402}, {9, 133}, {54.75, 1096}}); err != nil {
		t.Fatal(err)
	}
	wantColumns(t, out.String(), Spec{}, "x [] [[10.5 20 15.25 9]]\ny [] [[311 250 402 133]]")
}

func TestPredictionKeepsATotalsRow(t *testing.T) {
	rows, age, days, cost := stays(50)
	spec := Spec{Columns: map[string]Kind{"age": frame.Number, "days": frame.Number, "cost": frame.Number}, Others: Skip, Keep: []string{"stay"}, BlankRows: true}
	total := fmt.Sprintf("Total,,%d,%d,%d\n", age, days, cost)
	for content, want := range map[string]int{
		rows + total:              51,
		total + rows:              51,
		rows + total + "A note\n": 52,
		rows + fmt.Sprintf(",,Total,%d,%d\n", days, cost): 51,
	} {
		got := mustRead(t, staysHeader+content, spec)
		checkShape(t, got, spec)
		if got.Rows != want {
			t.Errorf("got %d rows, want %d", got.Rows, want)
		}
	}
}

func TestRealRowsAreNotTakenForTotals(t *testing.T) {
	spec := Spec{Columns: map[string]Kind{"kind": frame.Text}}
	for _, rows := range []string{
		"a,1,2\nb,2,4\nc,3,6\n",
		"a,125,1.11\nb,250,2.22\nc,375,3.33\n",
		"a,0,0\nb,0,0\nc,0,0\nTotal,0,0\n",
		"a,5,7\nb,5,7\nc,5,7\nTotal,5,7\n",
		"a,1,0\nb,0,1\nc,0,0\nTotal,1,1\n",
		"a,1,1\nb,1,1\nc,2,2\nd,4,4\ne,8,8\n",
		"Partial,1,1\nTotal,2,0\nTotal,3,0\n",
		"Hip,61,3\nHip,70,4\nTotal knee replacement,66,7\n",
		"Partial,61,3\nSubtotal,70,4\nPartial,50,2\nTotal,66,8\n",
		strings.Repeat("a,1,1\n", 9) + "a,9,0\na,1,1\n", // 9 is the code for "no answer"
		strings.Repeat("a,1,1\n", 9) + "a,9,0\n",
	} {
		if got := mustRead(t, "kind,x,y\n"+rows, spec); got.Rows != strings.Count(rows, "\n") {
			t.Errorf("%q: %s", rows, got.Dropped)
		}
	}
}

func TestRandomTablesRaiseNoAlarmAndTheirTotalsAreNeverRead(t *testing.T) {
	testenv.Slow(t)
	random := rand.New(rand.NewPCG(3, 4))
	kinds := []func(row int) float64{
		func(int) float64 { return float64(20 + random.IntN(70)) },
		func(int) float64 { return float64(random.IntN(2)) },
		func(int) float64 { return float64(random.IntN(12) / 11) },
		func(int) float64 { return 0 },
		func(int) float64 { return math.Floor(random.ExpFloat64()) },
		func(int) float64 { return math.Round(100*random.NormFloat64()) / 100 },
		func(int) float64 { return math.Round(math.Exp(5 + 2*random.NormFloat64())) },
		func(row int) float64 { return float64(row + 1) },
	}
	for range 1500 {
		n := 2 + random.IntN([]int{6, 60}[random.IntN(2)])
		rows := make([][]string, n+2)
		for c := range 2 + random.IntN(5) {
			next := kinds[min(c, 1)*random.IntN(len(kinds))]
			var sum float64
			rows[0] = append(rows[0], fmt.Sprint("x", c))
			for row := range n {
				value := next(row)
				sum += value
				rows[row+1] = append(rows[row+1], fmt.Sprint(value))
			}
			rows[n+1] = append(rows[n+1], fmt.Sprintf("%.2f", sum))
		}
		if got := mustRead(t, joinRows(rows[:n+1], ","), Spec{}); got.Rows != n {
			t.Fatalf("%v: %s", rows[:n+1], got.Dropped)
		}
		marked := slices.Clone(rows)
		for i := range marked {
			marked[i] = append([]string{""}, rows[i]...)
		}
		marked[n+1][0] = "Total"
		if got := mustRead(t, joinRows(marked, ","), Spec{}); got.Rows != n {
			t.Fatalf("%v: read %d rows", marked, got.Rows)
		}
		got, err := readText(t, joinRows(rows, ","), Spec{})
		if n >= 12 && err == nil && got.Rows != n {
			t.Fatalf("%v: read %d rows", rows, got.Rows)
		}
	}
}

func TestAMarkedRowOfRoundedAveragesIsRefused(t *testing.T) {
	text := "id,age,smoker,rare,label\n"
	for i := range 303 {
		text += fmt.Sprintf("p%d,%d,%d,%d,%d\n", i, 30+i%50, min(i%3, 1), 1-min(i%7, 1), i%2)
	}
	for _, last := range []string{"Average,54.27,0.67,0.15,0.5", "Mittelwert,54.3,0.7,0.1,0.5"} {
		_, err := readText(t, text+last, Spec{Columns: map[string]Kind{"label": NumberOrText}, Ignore: []string{"id"}})
		if !strings.Contains(fmt.Sprint(err), "line 305: looks like a row of totals") {
			t.Errorf("%s: %v", last, err)
		}
	}
}
