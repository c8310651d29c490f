package policy

import (
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/boost/cohort"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

const (
	defaultFolds = 5
	// leastGroups is the fewest groups at a site that are sure to be spread over several folds.
	leastGroups = 20
	// mostGrades is the most codes that pass for the grades of an outcome. With more, the label is a measurement, such as an age.
	mostGrades = 10
)

// checkFloors holds for every value that a flag takes, given or not.
func (r *review) checkFloors() *invite.Refusal {
	p, usual := r.policy, params.ForRows(0)
	if r.job.Private() {
		return nil // noise protects the rows, and no count is exact
	}
	describes := r.job.Command == "describe"
	if (describes || r.flags["report"] != nil) && p.MinCategoryRows > cohort.LeastRows {
		return invite.Refuse("min_category_rows", "describe and --report show groups from %d rows up, and this site needs %d; do without them", cohort.LeastRows, p.MinCategoryRows)
	}
	if describes {
		return nil
	}
	if refusal := r.floor("min_leaf_rows", "min-leaf-rows", p.MinLeafRows, usual.MinLeafRows); refusal != nil {
		return refusal
	}
	if refusal := r.floor("min_category_rows", "min-category-rows", p.MinCategoryRows, usual.MinCategoryRows); refusal != nil {
		return refusal
	}
	if lowest := slices.Min(append(r.numbers["subsample"], 1)); lowest < p.MinSubsample {
		return invite.Refuse("min_subsample", "with --subsample %g, a round's sums could be those of a few rows; give %g or more", lowest, p.MinSubsample)
	}
	if r.flags["leave-site-out"] != nil && !p.AllowLeaveSiteOut {
		return invite.Refuse("allow_leave_site_out", "--leave-site-out shows each site's own sums; use --folds")
	}
	if r.job.Command == "cv" && r.flags["leave-site-out"] == nil && r.value("folds", defaultFolds) > float64(p.MaxFolds) {
		return invite.Refuse("max_folds", "a small fold shows single rows; give --folds %d or fewer", p.MaxFolds)
	}
	return nil
}

// value returns a numeric flag's first value, or otherwise if it has none.
func (r *review) value(flag string, otherwise float64) float64 {
	return append(r.numbers[flag], otherwise)[0]
}

func (r *review) floor(rule, flag string, least, usual int) *invite.Refusal {
	values := r.numbers[flag]
	// Left open, it would take the value that any party claims to have in a checkpoint.
	// A grid stands in for it, unless it is needed before the grid is, as when categories are named.
	parameter, _ := params.Find(flag)
	if r.flags[flag] == nil && (values == nil || parameter.ShapesData) {
		r.flags[flag], values = []string{strconv.Itoa(usual)}, append(values, float64(usual))
	}
	if lowest := slices.Min(values); lowest < float64(least) {
		return invite.Refuse(rule, "--%s %g is below this site's floor; give %d or more", flag, lowest, least)
	}
	return nil
}

// used returns the columns that a flag names, but for the data set's own group.
func (r *review) used(flag string) (columns []*Column) {
	for _, name := range r.flags[flag] {
		if c := r.profile.column(name); c != nil {
			columns = append(columns, c)
		}
	}
	return columns
}

// checkUses refuses a column in a role where it would show more than the floors allow.
func (r *review) checkUses() *invite.Refusal {
	d := r.dataset
	for _, c := range r.used("label") {
		if d.Labels != nil && frame.Find(d.Labels, c.Name) < 0 {
			return invite.Refuse("labels", "%q may not be the label; choose from %s", c.Name, listed(d.Labels))
		}
	}
	for _, c := range r.used("weight") {
		if d.Weights != nil && frame.Find(d.Weights, c.Name) < 0 {
			return invite.Refuse("weights", "%q may not be the weight; choose from %s", c.Name, listed(d.Weights))
		}
	}
	if !d.AllowExactSums {
		return r.checkPrivateUses() // the remaining rules look at the rows, so their answers would tell of those
	}
	for _, c := range r.used("label") {
		if d.Labels == nil && (c.Identifier || r.namesRareClasses(c)) {
			return invite.Refuse("labels", "as the label, %q would show values that few rows have; ask the site to list it", c.Name)
		}
	}
	for _, c := range r.used("weight") {
		if d.Weights == nil && !c.Positive {
			return invite.Refuse("weights", "as the weight, %q would leave rows out, and a leaf could describe a single one; ask the site to list it", c.Name)
		}
	}
	for _, c := range slices.Concat(r.used("categorical"), r.used("by")) {
		if c.Identifier || c.Values > model.MaxNames {
			return invite.Refuse("columns", "%q has too many different values to be a category; leave it a number", c.Name)
		}
	}
	return r.checkSplits()
}

// namesRareClasses reports whether the label's values would be announced, as classes are whatever their size.
func (r *review) namesRareClasses(label *Column) bool {
	p := r.params
	classes := label.Text || p.Objective == model.Binary || p.Objective == model.Multiclass || p.PositiveClass != ""
	fixed := r.profile.Schema != nil && r.profile.Schema.Classes != nil
	yesOrNo := label.Values <= 2 && r.profile.Rows >= invite.EnoughRows
	rare := label.Values > 0 && label.Rarest < r.policy.MinCategoryRows
	grades := label.Codes && label.Values <= mostGrades
	return classes && rare && !fixed && !grades && !yesOrNo
}

// checkSplits refuses to group rows by a column that could stand for the site itself.
func (r *review) checkSplits() *invite.Refusal {
	if r.policy.AllowLeaveSiteOut || r.profile.Rows < invite.EnoughRows {
		return nil
	}
	for _, c := range r.used("by") {
		if c.Values < 2 {
			return invite.Refuse("allow_leave_site_out", "--by %q could set this site's rows apart, and so show its own sums; choose another column", c.Name)
		}
	}
	for _, c := range r.used("group") {
		if c.Values < min(leastGroups, r.profile.Rows/2) {
			return invite.Refuse("allow_leave_site_out", "--group %q could put this site's rows in a fold of their own, and so show its own sums; choose another column", c.Name)
		}
	}
	return nil
}
