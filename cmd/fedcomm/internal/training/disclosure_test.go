package training

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// plainParams gives no flag that has a default.
func plainParams() params.Params {
	p := defaults()
	p.Label, p.Categorical, p.Rounds = "y", []string{"ward"}, 5
	return p
}

// withCell returns the rows with one column replaced.
func withCell(rows []string, column int, cell func(row int, was string) string) []string {
	changed := make([]string, len(rows))
	for i, row := range rows {
		cells := strings.Split(row, ",")
		cells[column] = cell(i, cells[column])
		changed[i] = strings.Join(cells, ",")
	}
	return changed
}

// The columns of rowsFor.
const ageColumn, wardColumn, labelColumn = 2, 4, 6

func TestTheDefaultsFollowTheRowsOfAllPartiesAndGivenFlagsWin(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct {
		rows   int
		change func(*params.Params)
		want   string
	}{
		{30, func(*params.Params) {}, "3 0.1 2 10"},
		{4999, func(*params.Params) {}, "3 0.1 249 10"},
		{5000, func(*params.Params) {}, "4 0.1 256 10"},
		{10_000, func(p *params.Params) { p.Rounds = 1 }, "6 0.1 256 10"},
		{20_000, func(p *params.Params) { p.Rounds = 1 }, "6 0.3 256 10"},
		{600, func(p *params.Params) { p.MaxDepth, p.MinLeafRows = 6, 1 }, "6 0.1 30 1"},
	} {
		p := plainParams()
		c.change(&p)
		parties := deal(p, 3, rowsFor(model.Regression, c.rows, 1), nil, 1)
		var notes string
		parties[0].options.note = func(note string) { notes += note }
		r := mustTrain(t, parties...)
		p = r.params
		if got := fmt.Sprint(p.MaxDepth, p.LearningRate, p.MaxBins, p.MinLeafRows); got != c.want || !strings.Contains(notes, fmt.Sprint("--max-bins ", p.MaxBins)) {
			t.Errorf("%d rows: got %s, want %s; the log says %s", c.rows, got, c.want, notes)
		}
		// A regression's cover counts rows.
		small := func(n model.Node) bool { return n.Cover < float32(p.MinLeafRows) }
		if slices.ContainsFunc(slices.Concat(r.Model.Trees...), small) {
			t.Errorf("%d rows: a leaf is too small", c.rows)
		}
	}
}

func TestAFlagThatOnePartyGivesMustBeTheOthersDefault(t *testing.T) {
	parties := deal(plainParams(), 3, rowsFor(model.Binary, 200, 1), nil, 1)
	parties[1].params.MaxDepth = 3
	mustTrain(t, parties...)
	parties[1].params.MaxDepth = 6
	mustRefuse(t, parties, `--max-depth is "3" at rank 0, rank 2; "6" at rank 1`)
}

func recorded(parties []*party) []*party {
	for _, p := range parties {
		p.recorder = new(recorder)
	}
	return parties
}

func sentBy(parties []*party, text string) bool {
	return slices.ContainsFunc(parties, func(p *party) bool { return bytes.Contains(p.recorder.sent, []byte(text)) })
}

func TestAnIdentifierIsRefusedBeforeAnyNameLeaves(t *testing.T) {
	rows := rowsFor(model.Binary, 180, 1)
	for name, c := range map[string]struct{ parties, rowsPerName int }{"one row each": {3, 1}, "two visits": {2, 2}} {
		named := withCell(rows, wardColumn, func(row int, _ string) string { return fmt.Sprint("Patient ", row/c.rowsPerName) })
		parties := recorded(deal(plainParams(), c.parties, named, nil, 1))
		mustRefuse(t, parties, `"ward"`, "looks like an identifier", "--ignore")
		if sentBy(parties, "Patient") {
			t.Errorf("%s: a name left", name)
		}
		for _, p := range recorded(parties) {
			p.params.MinCategoryRows = 1
		}
		mustTrain(t, parties...)
		if !sentBy(parties, "Patient") {
			t.Errorf("%s: the search finds no name even where they are allowed", name)
		}
	}
}

func TestPatientsWithManyRowsEachOrAsTheLabelAreRefusedToo(t *testing.T) {
	for column, rowsPerName := range map[int]int{wardColumn: 12, labelColumn: 1} {
		var parties []*party
		for rank := range 3 {
			name := func(row int, _ string) string { return fmt.Sprint("Patient ", rank, "-", row/rowsPerName) }
			parties = append(parties, &party{data: file(withCell(rowsFor(model.Binary, 25*rowsPerName, 1), column, name)), params: plainParams()})
		}
		mustRefuse(t, recorded(parties), "looks like an identifier")
		if sentBy(parties, "Patient") {
			t.Errorf("a name of column %d left", column)
		}
	}
}

func TestManySmallPartiesIdentifiersDoNotPassForCommonNames(t *testing.T) {
	testenv.Slow(t)
	var parties []*party
	for rank := range 40 {
		named := withCell(rowsFor(model.Binary, 250, uint64(rank)), wardColumn, func(row int, _ string) string { return fmt.Sprint("Patient ", rank, "-", row) })
		parties = append(parties, &party{data: file(named), params: plainParams()})
	}
	mustRefuse(t, recorded(parties), "identifier")
	if sentBy(parties, "Patient") {
		t.Error("a name left")
	}
}

func TestARareCategoryIsNeitherNamedNorInTheModel(t *testing.T) {
	wards := func(rare string) []string {
		return withCell(rowsFor(model.Binary, 400, 1), wardColumn, func(row int, was string) string {
			switch {
			case row < 9:
				return rare
			case row < 19:
				return "just enough"
			}
			return was
		})
	}
	parties := recorded(deal(plainParams(), 5, wards("leprosy"), nil, 3))
	r := mustTrain(t, parties...)
	if sentBy(parties, "leprosy") || !bytes.Contains(r.File, []byte("just enough")) {
		t.Errorf("the rare name left, or the categories are %q", r.Model.Features[wardColumn].Categories)
	}
	if !bytes.Equal(r.File, mustTrain(t, &party{data: file(wards("")), params: plainParams()}).File) {
		t.Error("its rows do not count as missing")
	}
}

func TestCategoriesThatDifferOnlyInLetterCaseAreOne(t *testing.T) {
	rows := withCell(rowsFor(model.Binary, 400, 1), wardColumn, func(_ int, was string) string { return strings.ReplaceAll(was, "w", "W") })
	want := mustTrain(t, &party{data: file(rows), params: plainParams()}).File
	for _, respell := range []func(string) string{strings.ToUpper, strings.ToLower} {
		typed := withCell(rows, wardColumn, func(row int, was string) string {
			if row%9 == 0 {
				return respell(was)
			}
			return was
		})
		parties := deal(plainParams(), 3, typed, nil, 1)
		if !bytes.Equal(mustTrain(t, parties...).File, want) {
			t.Errorf("the categories are %q", parties[0].result.Model.Features[wardColumn].Categories)
		}
	}
}
