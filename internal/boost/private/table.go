package private

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// table lays out what was released.
func (s *survey) table(by *model.Feature) *cohort.Table {
	t := &cohort.Table{Summary: s.summary(0, s.n), Notes: s.notes()}
	if by == nil {
		return t
	}
	t.By = by.Name
	for i, name := range by.Categories {
		t.Groups = append(t.Groups, cohort.Group{Name: name, Summary: s.summary(i+1, i+2)})
	}
	const standsOut = 4
	if s.rows[0] > max(standsOut*s.rowNoise, cohort.LeastRows) {
		t.Groups = append(t.Groups, cohort.Group{Name: "(missing)", Summary: s.summary(0, 1)})
	}
	return t
}

// summary describes the groups from first up to end together.
func (s *survey) summary(first, end int) cohort.Summary {
	sum := func(values []float64) []float64 {
		width := len(values) / s.n
		return pooled(values[first*width:end*width], end-first)
	}
	rows, growth := sum(s.rows)[0], math.Sqrt(float64(end-first)) // of the noise
	summary := cohort.Summary{Rows: shown(rows, rows, growth*s.rowNoise)}
	for _, c := range s.columns {
		counts := sum(c.counts)
		described := cohort.Column{Name: c.Name, Kind: cohort.Numbers, Missing: shown(counts[0], rows, growth*s.cellNoise)}
		if c.Categorical {
			described.Kind, described.Missing = cohort.Categories, shown(counts[0], rows, growth*s.categoryNoise)
			for i, name := range c.Categories {
				described.Categories = append(described.Categories, cohort.Category{Name: name, Rows: shown(counts[i+1], rows, growth*s.categoryNoise)})
			}
			described.Categories = append(described.Categories, cohort.Category{Rows: new(int64)}) // none is too rare to name
		} else if present := presentRows(rows, described.Missing); present >= max(leastSignal*growth*s.momentNoise, cohort.LeastRows) {
			c.addFigures(&described, c.totalling(counts, rows), sum(c.moments), present, growth*s.momentNoise)
		}
		summary.Columns = append(summary.Columns, described)
	}
	return summary
}

// leastSignal is the fewest values, in deviations of the noise, of which a mean and quartiles are shown.
const leastSignal = 5

func presentRows(rows float64, missing *int64) float64 {
	if missing == nil {
		return rows
	}
	return rows - float64(*missing)
}

// shown returns nil for a count that may well be noise alone.
func shown(count, most, deviation float64) *int64 {
	count = min(count, most)
	if count < max(2*deviation, cohort.LeastRows) {
		return nil
	}
	return new(int64(math.Round(count)))
}

// addFigures adds none if the range that was found is that of 0 alone, or misses many values.
func (c *surveyed) addFigures(described *cohort.Column, h histogram, moments []float64, present, noise float64) {
	const onlyZero, standsOut, fewBeyond = 0x1p-20, 3, 0.05
	half, beyond := (c.most-c.least)/2, moments[2]
	if half < onlyZero || beyond > max(standsOut*noise, fewBeyond*present) {
		return
	}
	u := min(max(moments[0]/present, -1), 1)
	variance := min(((moments[1]+beyond)/present+1)/2-u*u, 1)
	mean, deviation := h.moments(c.least, c.most)
	// Where the values fill little of their range, the sums are mostly noise, and the histogram knows more.
	if min(variance, deviation*deviation/(half*half)) > standsOut*noise/present {
		mean, deviation = c.least+half*(u+1), half*math.Sqrt(variance)
	}
	described.Mean, described.Deviation = &mean, &deviation
	described.Quartiles = new([3]float64)
	for i := range described.Quartiles {
		described.Quartiles[i] = roundedFor(h.quantile(float64(i+1)/4), half)
	}
}

// roundedFor drops the digits that are under a thousandth of a range, so that a value that many rows share shows as itself.
func roundedFor(v, size float64) float64 {
	scale := math.Pow10(3 - int(math.Floor(math.Log10(size))))
	return math.Floor(v*scale+0.5) / scale
}

func twoDigits(v float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 2, 64), 64)
	return rounded
}

func (s *survey) notes() []string {
	growth := 2 * math.Sqrt(float64(s.n))
	sizes := []string{fmt.Sprintf("%.0f for the rows", growth*s.rowNoise)}
	if s.categoryNoise > 0 {
		sizes = append(sizes, fmt.Sprintf("%.0f for a category's", growth*s.categoryNoise))
	}
	if s.cellNoise > 0 {
		sizes = append(sizes, fmt.Sprintf("%.0f for missing numbers", growth*s.cellNoise))
	}
	notes := []string{"Every figure has noise. Over all rows, a count is mostly right to within " + strings.Join(sizes, ", ") + "."}
	var means []string
	for i, c := range s.summary(0, s.n).Columns {
		if c.Mean != nil {
			half := (s.columns[i].most - s.columns[i].least) / 2
			means = append(means, fmt.Sprintf("%v for %q", twoDigits(growth*s.momentNoise*half/presentRows(total(s.rows), c.Missing)), c.Name))
		}
	}
	if means != nil {
		notes = append(notes, "A mean is mostly right to within "+strings.Join(means, ", ")+".",
			"Means and deviations count rare extreme values as less extreme, and quartiles are estimated from ranges of values.")
	}
	return notes
}
