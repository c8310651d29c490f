package boost

import (
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/sitecheck"
	"github.com/fedcomm/fedcomm/internal/boost/tree"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// Warnings returns what one party can suspect of its columns without the others.
func (d *Data) Warnings(p params.Params) []string {
	var ids []string
	for _, c := range d.Features {
		if sitecheck.RowID(c, d.Train.Rows) {
			ids = append(ids, c.Name)
		}
	}
	return warning(ids, p.Text("looks like a row id, from which a model can learn the order of a file; if it is one, leave it out with {ignore}"))
}

func warning(columns []string, problem string) []string {
	switch len(columns) {
	case 0:
		return nil
	case 1:
		return []string{"column " + frame.QuoteNames(columns) + " " + problem}
	}
	return []string{"each of the columns " + frame.QuoteNames(columns) + " " + problem}
}

func (r *Rows) warn(warnings []string) {
	for _, w := range warnings {
		r.options.Warn(w)
	}
}

// refuseRepeatedRows needs both sets hashed.
func (r *Rows) refuseRepeatedRows(agg *aggregate.Aggregator) error {
	repeated, tooMany := sitecheck.Repeated(&r.Train, &r.Valid)
	if !tooMany {
		return nil
	}
	return agg.Fail(&frame.Error{Source: r.Valid.Frame.Source,
		Problem: r.Params.Text("mostly repeats the training rows, so its metrics would look better than the model is; take those rows out of {data}"),
		Detail:  fmt.Sprintf("%d of its %d rows are in %s", repeated, r.Valid.Frame.Rows, r.Train.Frame.Source)})
}

// constantFeatures must run before binning frees the values.
func (r *Rows) constantFeatures() []bool {
	var constant []bool
	for _, f := range r.Model.Features {
		constant = append(constant, sitecheck.Constant(r.Train.Frame.Column(f.Name)))
	}
	return constant
}

// compareColumns warns of this party's columns that are unlike the others', and refuses a file that they have read too.
func (d *Dataset) compareColumns(agg *aggregate.Aggregator, constant []bool) error {
	if !d.hasOthers() {
		return nil
	}
	counts := make([]sitecheck.Counts, len(d.bins))
	parallel.For(d.options.Threads, len(counts), func(_, f int) { counts[f] = d.counts(f) })
	copies := sitecheck.Copies(counts, int64(d.Train.Frame.Rows), d.Train.Total)
	if d.options.SamePath && copies > 1 {
		return agg.Fail(&frame.Error{Source: d.Train.Frame.Source, Problem: fmt.Sprintf(
			"%d ranks have read these same rows, so each row would count %[1]d times; put {rank} in --data to give each its own file", copies)})
	}
	var constants, outOfLine []string
	for f, feature := range d.Model.Features {
		if constant[f] && !counts[f].ConstantByChance() {
			constants = append(constants, feature.Name)
		} else if counts[f].OutOfLine() {
			outOfLine = append(outOfLine, feature.Name)
		}
	}
	d.warn(warning(constants, d.Params.Text("has a single value at this party, but not at the others; "+
		"if that stands for a missing value, empty the cells, or list it under missing in {schema}")))
	d.warn(warning(outOfLine, "is far out of line with the other parties' values; check that all use the same unit and codes"))
	return nil
}

func (d *Dataset) hasOthers() bool { return int64(d.Train.Frame.Rows) < d.Train.Total }

func (d *Dataset) counts(feature int) sitecheck.Counts {
	var own [params.MaxBins]int64
	for _, b := range d.Train.Blocks {
		for _, bin := range b.Column(feature) {
			own[bin]++
		}
	}
	bins := d.bins[feature]
	c := sitecheck.Counts{Own: slices.Clone(own[:bins.Missing()]), Categorical: bins.Edges == nil}
	for bin, n := range c.Own {
		c.Others = append(c.Others, bins.Rows[bin]-n)
	}
	return c
}

// othersStumps is [tree.Learner.OthersStumps] for the first round of a new model, and otherwise nil:
// later gradients say little of the labels.
func (b *Booster) othersStumps(round int, roots *tree.Roots) func() tree.Stumps {
	if round > 0 || b.data.initial != nil || !b.data.hasOthers() {
		return nil
	}
	return b.learner.OthersStumps(roots)
}

// checkLabelsAgainst tries the others' model on this party's rows. The joint model would not
// do alone, since it can learn to recognise a party whose labels are reversed.
func (b *Booster) checkLabelsAgainst(others tree.Stumps) {
	b.warnIfWorse("a simple model of the other parties' rows", func(s *block.State) [][]float32 {
		return [][]float32{others.Scores(s.Block)}
	})
}

func (b *Booster) checkOwnFit() {
	b.warnIfWorse("the model", func(s *block.State) [][]float32 { return s.Margins })
}

func (b *Booster) warnIfWorse(what string, scores func(*block.State) [][]float32) {
	// A few blocks say enough. They are spread out, since a file may be sorted.
	const most = 4
	var sample []*block.State
	for i := range min(most, len(b.train)) {
		sample = append(sample, b.train[i*len(b.train)/min(most, len(b.train))])
	}
	if sitecheck.WorseThanChance(sample, b.model.Objective == model.Multiclass, scores) {
		b.data.options.Warn(what + " does worse than chance on this party's rows; check that all parties code the label alike")
	}
}
