package private

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// cohortOf holds a binary label as text, to group by.
func cohortOf(rows []row) *frame.Frame {
	f := frameOf(rows)
	f.Column("y").Kind, f.Column("y").Words = frame.Text, []string{"0", "1"}
	return f
}

func describe(t *testing.T, epsilon float64, sites ...[]row) *cohort.Table {
	tables := make([]*Table, len(sites))
	must(0, errors.Join(together(t, len(sites), func(ctx context.Context, agg *aggregate.Aggregator) (err error) {
		p := paramsFor(model.Binary, epsilon)
		tables[agg.Rank()], err = must(NewDescription(cohortOf(sites[agg.Rank()]), "y", p)).run(ctx, repeatable(agg, p), free)
		return err
	})...))
	return tables[len(sites)-1].Table
}

func TestADescriptionOfUnlikeSitesIsCloseToThatOfThePooledRows(t *testing.T) {
	sites := unlikeSites(model.Binary)
	table := describe(t, 10, sites...)
	for group, summary := range []cohort.Summary{table.Groups[0].Summary, table.Groups[1].Summary, table.Summary} {
		var ages []float64
		var squares, missingDoses, firstWard float64
		for _, r := range slices.Concat(sites...) {
			if group < 2 && int(r.y) != group {
				continue
			}
			ages, squares = append(ages, float64(r.age)), squares+float64(r.age*r.age)
			if r.dose != r.dose {
				missingDoses++
			}
			if r.ward == 0 {
				firstWard++
			}
		}
		slices.Sort(ages)
		n, age := float64(len(ages)), summary.Columns[0]
		mean := total(ages) / n
		for name, c := range map[string][3]float64{
			"rows":      {float64(*summary.Rows), n, 60},
			"mean":      {*age.Mean, mean, 0.5},
			"deviation": {*age.Deviation, math.Sqrt(squares/n - mean*mean), 2},
			"quartile":  {age.Quartiles[2], ages[len(ages)*3/4], 1.5},
			"missing":   {float64(*summary.Columns[1].Missing), missingDoses, 60},
			"category":  {float64(*summary.Columns[2].Categories[0].Rows), firstWard, 60},
		} {
			if math.Abs(c[0]-c[1]) > c[2] {
				t.Errorf("group %d: the %s is %v, and not near %v", group, name, c[0], c[1])
			}
		}
	}
	if table.Own != nil {
		t.Error("the table has this party's exact figures")
	}
}

func TestADescriptionOfFewRowsShowsNoMeans(t *testing.T) {
	for _, c := range describe(t, 0.5, draw(model.Binary, 12, 50, 1)).Columns {
		if c.Mean != nil || c.Quartiles != nil {
			t.Errorf("%+v", c)
		}
	}
}

func TestGroupsMustComeFromTheSchema(t *testing.T) {
	p := paramsFor(model.Binary, 1)
	for want, classes := range map[string][]string{"categories listed": nil, "not among the schema's": {"0", "2"}} {
		p.Schema.Classes = classes
		if _, err := NewDescription(cohortOf(draw(model.Binary, 50, 50, 1)), "y", p); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}
