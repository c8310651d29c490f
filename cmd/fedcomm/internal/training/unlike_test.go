package training

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// hospitals returns five sites of unlike sizes, the last of them empty. The rows of one go through export.
func hospitals(objective model.Objective, seed uint64, odd int, export func([]string) []string) (parties []*party) {
	for rank, n := range []int{600, 300, 200, 12, 0} {
		rows := rowsFor(objective, n, 10*seed+uint64(rank))
		if rank == odd {
			rows = export(rows)
		}
		parties = append(parties, &party{data: file(rows), params: plainParams()})
	}
	return parties
}

func respelt(column int, pairs ...string) func([]string) []string {
	return func(rows []string) []string {
		return withCell(rows, column, func(_ int, was string) string { return strings.NewReplacer(pairs...).Replace(was) })
	}
}

func scaled(column int, factor float64) func([]string) []string {
	return func(rows []string) []string {
		return withCell(rows, column, func(_ int, was string) string {
			v, err := strconv.ParseFloat(was, 64)
			if err != nil {
				return was
			}
			return fmt.Sprint(v * factor)
		})
	}
}

func TestOnlyThePartyWithAnOddExportIsWarned(t *testing.T) {
	testenv.Slow(t)
	ids := func(rows []string) []string {
		order := rand.New(rand.NewPCG(1, 1)).Perm(3 * len(rows))
		return withCell(rows, 0, func(row int, _ string) string { return fmt.Sprint(order[row] - len(rows)) })
	}
	for name, c := range map[string]struct {
		objective model.Objective
		export    func([]string) []string
		want      string
	}{
		"age in months":        {model.Binary, scaled(ageColumn, 12), `column "age" is far out of line`},
		"age in decades":       {model.Regression, scaled(ageColumn, 0.1), `column "age" is far out of line`},
		"wards in German":      {model.Binary, respelt(wardColumn, "ward", "Station"), `column "ward" is far out of line`},
		"zero for missing":     {model.Binary, scaled(ageColumn, 0), `column "age" has a single value at this party`},
		"a flipped label":      {model.Binary, respelt(labelColumn, "0", "1", "1", "0"), "worse than chance"},
		"swapped classes":      {model.Multiclass, respelt(labelColumn, "low", "high", "high", "low"), "worse than chance"},
		"classes coded from 1": {model.Binary, respelt(labelColumn, "0", "1", "1", "2"), `only this party has the labels "2"`},
		"an id":                {model.Binary, ids, `column "a" looks like a row id`},
	} {
		parties := hospitals(c.objective, 1, 2, c.export)
		mustTrain(t, parties...)
		for rank, p := range parties {
			if rank == 2 && !strings.Contains(p.warnings, c.want) || rank != 2 && p.warnings != "" {
				t.Errorf("%s: rank %d was told %q", name, rank, p.warnings)
			}
		}
	}
}

func TestCleanSitesGetNoWarning(t *testing.T) {
	testenv.Slow(t)
	for seed := range uint64(30) {
		parties := hospitals(objectives[seed%3], seed, -1, nil)
		parties[0].valid = file(rowsFor(objectives[seed%3], 50, 1000+seed))
		mustTrain(t, parties...)
		for rank, p := range parties {
			if p.warnings != "" {
				t.Errorf("seed %d: rank %d was told %q", seed, rank, p.warnings)
			}
		}
	}
}

func TestAWarningComesBeforeTheFirstRound(t *testing.T) {
	parties := hospitals(model.Binary, 1, 0, respelt(labelColumn, "0", "1", "1", "0"))
	interrupt(t, parties, 1)
	if !strings.Contains(parties[0].warnings, "worse than chance") {
		t.Errorf("it was told %q", parties[0].warnings)
	}
}

func TestPartiesWhoseLabelsShareNoClassAreRefusedUnlessTheObjectiveIsGiven(t *testing.T) {
	for _, parties := range [][]*party{
		{labelled("yes", "no"), labelled(), labelled("igen", "nem"), labelled("no")},
		{labelled("yes", "no"), labelled("igen", "nem"), labelled("nem"), labelled("no")},
		{labelled("0", "1"), labelled("1"), labelled("2", "3")},
	} {
		mustRefuse(t, parties, "share no class", "--objective")
		for _, p := range parties {
			p.params.Objective = model.Multiclass
		}
		mustTrain(t, parties...)
	}
	mustTrain(t, labelled("ill"), labelled("well"), labelled("well", "ill"))
}

func TestValidationRowsThatMostlyRepeatTrainingRowsAreRefused(t *testing.T) {
	rows, fresh := rowsFor(model.Binary, 300, 1), rowsFor(model.Binary, 100, 2)
	parties := hospitals(model.Binary, 5, 1, func([]string) []string { return rows })
	parties[1].valid = file(slices.Concat(rows[:60], fresh[:40]))
	mustRefuse(t, parties, "valid-1", "mostly repeats the training rows")
	parties[1].data = file(slices.Concat(rows, rows))
	mustRefuse(t, parties, "mostly repeats the training rows")
	parties[1].valid = file(slices.Concat(rows[:10], fresh))
	mustTrain(t, parties...)

	// With few different rows, new ones repeat old ones too.
	for _, values := range []int{2, 40, 150, 400} {
		random := rand.New(rand.NewPCG(uint64(values), 1))
		p := labelled()
		p.valid = p.data
		for range 100 {
			p.valid += fmt.Sprintf("%d,%d\n", random.IntN(values), random.IntN(2))
			for range 4 {
				p.data += fmt.Sprintf("%d,%d\n", random.IntN(values), random.IntN(2))
			}
		}
		mustTrain(t, p)
	}
}

func TestAColumnThatEachSiteHasStandardisedIsRefused(t *testing.T) {
	site := func(values ...float64) *party {
		p := labelled()
		for i, v := range values {
			p.data += fmt.Sprintf("%g,%d\n", v, i%2)
		}
		return p
	}
	bySample, byRows := site(-1.5, -0.5, 0, 0, 0.5, 1.5), site(-2, 0, 0, 0, 0, 0, 0, 2)
	mustRefuse(t, []*party{bySample, site(), site(1, 2, 3), byRows}, "each has scaled its own rows", "leave them unscaled")
	signs := []float64{-1, 1, 1, -1, -1, 1}
	mustTrain(t, bySample, site(signs...), site(signs...))
}
