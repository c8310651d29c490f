package cohort_test

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/sites"
)

var missing = float32(math.NaN())

func describe(rows *frame.Frame, parties int, by string) ([]*cohort.Table, error) {
	parts := sites.Split(rows, parties)
	tables, errs := sites.Run(parties, func(ctx context.Context, agg *aggregate.Aggregator) (*cohort.Table, error) {
		r, err := job.Describe(ctx, agg, job.Cohort{Frame: parts[agg.Rank()], By: by}, params.Defaults(), job.Options{})
		return r.Cohort, err
	})
	return tables, errors.Join(errs...)
}

func frameOf(columns ...*frame.Column) *frame.Frame {
	f := &frame.Frame{Rows: len(slices.Concat(columns[0].Chunks...))}
	for _, c := range columns {
		f.Add(c)
	}
	return f
}

// matches compares a column with the textbook's figures for its values.
func matches(t *testing.T, got cohort.Column, all []float32) {
	t.Helper()
	var values []float64
	var mean, squares float64
	for _, v := range all {
		if v == v {
			values = append(values, float64(v))
			mean += float64(v)
		}
	}
	n := float64(len(values))
	mean /= n
	for _, v := range values {
		squares += (v - mean) * (v - mean)
	}
	slices.Sort(values)
	want := []float64{mean, math.Sqrt(squares / (n - 1))}
	for _, share := range []float64{0.25, 0.5, 0.75} {
		at, fraction := math.Modf(share * (n - 1))
		want = append(want, values[int(at)]+fraction*(values[int(at)+1]-values[int(at)]))
	}
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-7*math.Abs(b)+1e-7 }
	if got.Missing == nil { // the figures are then rounded
		near = func(a, b float64) bool { return math.Abs(a-b) <= 3*want[1]/n }
	}
	figures := append([]float64{*got.Mean, *got.Deviation}, got.Quartiles[:]...)
	if !slices.EqualFunc(figures, want, near) || got.Missing != nil && int(*got.Missing) != len(all)-len(values) {
		t.Errorf("%s: got %v, want %v", got.Name, figures, want)
	}
}

func TestUnlikeSitesGiveThePooledRowsFigures(t *testing.T) {
	rows := sites.Patients(model.Regression, 1500, 1)
	alone, err := describe(rows, 1, "ward")
	if err != nil {
		t.Fatal(err)
	}
	together, err := describe(rows, 5, "ward")
	if err != nil {
		t.Fatal(err)
	}
	for rank, part := range sites.Split(rows, 5) {
		own := together[rank].Own
		if together[rank].Own = nil; !reflect.DeepEqual(together[rank], alone[0]) || int(*own.Rows) != part.Rows {
			t.Errorf("rank %d has another table than one party with all rows", rank)
		}
		for _, c := range own.Columns {
			if part.Rows > 0 {
				matches(t, c, slices.Concat(part.Column(c.Name).Chunks...))
			}
		}
	}
	for i, c := range alone[0].Columns {
		values := slices.Concat(rows.Column(c.Name).Chunks...)
		matches(t, c, values)
		for ward, group := range alone[0].Groups {
			var inWard []float32
			for row, v := range values {
				if int(rows.Column("ward").At(row)) == ward {
					inWard = append(inWard, v)
				}
			}
			matches(t, group.Columns[i], inWard)
		}
	}
	if len(alone[0].Columns) != 3 || len(alone[0].Groups) != 3 {
		t.Errorf("%+v", alone[0])
	}
}

// rank is that of a matrix, which it changes.
func rank(rows [][]float64) (rank int) {
	for column := range rows[0] {
		i := slices.IndexFunc(rows[rank:], func(row []float64) bool { return row[column] != 0 })
		if i < 0 {
			continue
		}
		rows[rank], rows[rank+i] = rows[rank+i], rows[rank]
		for _, row := range rows[rank+1:] {
			factor := row[column] / rows[rank][column]
			for k := range row {
				row[k] -= factor * rows[rank][k]
			}
		}
		rank++
	}
	return rank
}

// follows reports whether one count is fixed by the rows of each arm, the counts that are shown and the totals that are.
func follows(shown [][]*int64, arm, kind int) bool {
	arms, kinds := len(shown)-1, len(shown[0])
	equation := func(has func(a, k int) bool) (row []float64) {
		for i := range arms * kinds {
			row = append(row, float64(exactmath.Bit(has(i/kinds, i%kinds))))
		}
		return row
	}
	known := func() (rows [][]float64) {
		for i, line := range shown {
			rows = append(rows, equation(func(a, _ int) bool { return a == i }))
			for j, n := range line {
				rows = append(rows, equation(func(a, k int) bool { return n != nil && k == j && (a == i || i == arms) }))
			}
		}
		return rows
	}
	return rank(known()) == rank(append(known(), equation(func(a, k int) bool { return a == arm && k == kind })))
}

func TestNoSmallCountIsShownOrFollowsFromTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var kinds, arms []float32
		var counts [4][4]int64 // by arm, and by kind or missing
		for arm := range counts {
			for kind := range counts[arm] {
				n := rapid.SampledFrom([]int{1, 9, 11, 14, 20, 25, 30, 36, 41, 50}).Draw(t, "rows")
				if arm == kind {
					n += cohort.LeastRows // so that every arm and kind has a name
				}
				counts[arm][kind] = int64(n)
				kinds = append(kinds, slices.Repeat([]float32{[]float32{0, 1, 2, missing}[kind]}, n)...)
				arms = append(arms, slices.Repeat([]float32{float32(arm)}, n)...)
			}
		}
		tables, err := describe(frameOf(sites.Words("kind", kinds, "a", "b", "c"), sites.Words("arm", arms, "w", "x", "y", "z")), 1, "arm")
		if err != nil {
			t.Fatal(err)
		}
		cells := func(s cohort.Summary) []*int64 {
			c := s.Columns[0]
			return []*int64{c.Categories[0].Rows, c.Categories[1].Rows, c.Categories[2].Rows, c.Missing}
		}
		var shown [][]*int64
		for _, group := range tables[0].Groups {
			shown = append(shown, cells(group.Summary))
		}
		shown = append(shown, cells(tables[0].Summary))
		for arm := range counts {
			for kind, n := range counts[arm] {
				if got := shown[arm][kind]; got != nil && *got != n || n < cohort.LeastRows && follows(shown, arm, kind) {
					t.Fatalf("the count of arm %d and kind %d is wrong, or is given away", arm, kind)
				}
			}
		}
	})
}

func TestOtherFiguresDoNotGiveSmallCountsAway(t *testing.T) {
	const n = 400
	codes, gaps, visits, kinds := make([]float32, n), make([]float32, n), make([]float32, n), make([]float32, n)
	for row := range n {
		codes[row], gaps[row] = float32(row%2*2), float32(row%7)
		visits[row], kinds[row] = float32(5000+row/3), float32(row%3)
	}
	copy(codes, []float32{1, 1, 1})
	copy(gaps[200:], []float32{missing, missing, missing})
	clear(kinds[6:100]) // the first of two parties keeps 2 rows of each later kind
	rows := frameOf(frame.Numbers("codes", codes), frame.Numbers("gaps", gaps), frame.Numbers("patient_id", visits), sites.Words("kind", kinds, "a", "b", "c"))
	tables, err := describe(rows, 2, "")
	if err != nil {
		t.Fatal(err)
	}
	columns := tables[1].Columns
	if columns[0].Mean != nil || columns[2].Quartiles != nil || tables[1].Own.Columns[3].Categories[1].Rows != nil {
		t.Errorf("%+v", tables[1])
	}
	if total := *columns[1].Mean * (n - 3); math.Abs(total-math.Round(total)) < 1e-6 && *columns[1].Mean != 3 {
		t.Errorf("the mean %v shows the number of values", *columns[1].Mean)
	}
	tables, err = describe(rows.Select([]int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}), 2, "")
	if err != nil || tables[1].Own != nil {
		t.Errorf("the other party's 4 rows follow from %+v; %v", tables[1].Own, err)
	}
}

func TestFiguresOfFewRowsAreHidden(t *testing.T) {
	const n = 300
	sparse, flag, ids, arms := slices.Repeat([]float32{missing}, n), make([]float32, n), make([]float32, n), make([]float32, n)
	for row := range n {
		ids[row], arms[row] = float32(70000+row), float32(row%2)
	}
	copy(sparse, []float32{1, 2, 3, 4})
	copy(flag[100:], []float32{1, 1, 1})
	arms[n-1], arms[n-2] = missing, 2
	rows := frameOf(frame.Numbers("sparse", sparse), frame.Numbers("flag", flag), frame.Numbers("id", ids), sites.Words("arm", arms, "x", "y", "z"))
	tables, err := describe(rows, 3, "arm")
	if err != nil {
		t.Fatal(err)
	}
	table := tables[0]
	for _, c := range table.Columns {
		if c.Mean != nil || c.Deviation != nil || c.Name != "flag" && c.Quartiles != nil {
			t.Errorf("%s shows figures", c.Name)
		}
	}
	if table.Columns[0].Missing != nil || table.Columns[2].Kind != cohort.Withheld || *table.Rows != n-2 || len(table.Groups) != 2 || len(table.Notes) != 1 {
		t.Errorf("%+v", table)
	}
	if _, err := describe(rows.Select([]int32{0, 1, 2}), 2, ""); err == nil || !strings.Contains(err.Error(), "it takes 10 rows") {
		t.Errorf("got %v", err)
	}
}
