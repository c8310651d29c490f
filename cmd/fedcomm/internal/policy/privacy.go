package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

var privacyFlags = []string{"epsilon", "delta", "colluders"}

// checkPrivacy holds a private run to the site's terms and to its budget. The job checks the budget again, when it spends.
func (r *review) checkPrivacy() *invite.Refusal {
	if !r.job.Private() {
		return nil
	}
	p, asked := r.policy, r.params.WithDefaults()
	switch {
	case r.profile.Schema == nil:
		return invite.Refuse("schema", "a private run needs a schema, and this site has none for %s; ask it to install the study's", r.job.Dataset)
	case asked.Epsilon > p.MaxEpsilon: // the floors do not hold in a private run, so its noise must be real
		return invite.Refuse("max_epsilon", "--epsilon %g is above this site's limit; give %g or less", asked.Epsilon, p.MaxEpsilon)
	case asked.Delta > p.MaxDelta:
		return invite.Refuse("max_delta", "--delta %g is above this site's limit; give %g or less", asked.Delta, p.MaxDelta)
	case asked.Colluders < p.MinColluders:
		return invite.Refuse("min_colluders", "the guarantee must hold against more parties; give --colluders %d or more", p.MinColluders)
	}
	// Even without a budget of its own, a data set is held to that of its ledger.
	err := r.site.Fits(ledger.Ledger{Path: p.LedgerFile(r.job.Dataset), Budget: r.dataset.EpsilonBudget}, asked.Epsilon, asked.Delta)
	over, spent := errors.AsType[*ledger.OverBudget](err)
	switch {
	case spent && over.Left > 0:
		return invite.Refuse("epsilon_budget", "the run would pass the budget of %g for %s; give --epsilon %v or less", over.Budget, r.job.Dataset, over.Left)
	case spent:
		return invite.Refuse("epsilon_budget", "the budget of %g for %s is spent; only the site can raise it", over.Budget, r.job.Dataset)
	case err != nil: // its text has the site's paths
		return invite.Refuse("ledger", "the ledger of %s cannot be read; ask the site to run `fedcomm ledger` on it", r.job.Dataset)
	}
	return nil
}

// checkPrivateUses lets the policy alone decide which columns are read as a label. A run fails at no cost if a cell is
// missing there or is no class, so a free choice would let a submitter test any column for that.
func (r *review) checkPrivateUses() *invite.Refusal {
	labels := r.dataset.privateLabels(r.profile)
	for _, c := range r.used("label") {
		if frame.Find(labels, c.Name) < 0 {
			return invite.Refuse("labels", "%q may not be the label; choose from %s, or ask the site to list it", c.Name, listed(labels))
		}
	}
	for _, c := range r.used("by") {
		rule := r.profile.Schema.Column(c.Name)
		if frame.Find(labels, c.Name) < 0 && (rule == nil || rule.Categories == nil) {
			return invite.Refuse("labels", "--by needs a label, or a column with categories in the schema, and %q is neither; choose another", c.Name)
		}
	}
	return nil
}

// privateLabels lists the columns that may be the label under a budget. Unless the policy names
// them, they are the one beside the schema's, and any whose categories are the schema's classes.
func (d Dataset) privateLabels(p *Profile) []string {
	if d.Labels != nil {
		return d.Labels
	}
	sorted := func(names []string) []string { return slices.Sorted(slices.Values(names)) }
	return slices.DeleteFunc(p.names(), func(name string) bool {
		rule := p.Schema.Column(name)
		if rule == nil {
			return frame.Find(d.Weights, name) >= 0
		}
		return rule.Categories == nil || !slices.Equal(sorted(rule.Categories), sorted(p.Schema.Classes))
	})
}

// SetBudgets writes each budget in its ledger, so that it also binds the runs that the site starts by hand.
func (p *Policy) SetBudgets(ctx context.Context) error {
	for name, d := range p.Datasets {
		if d.EpsilonBudget == 0 {
			continue
		}
		if err := (ledger.Ledger{Path: p.LedgerFile(name), Budget: d.EpsilonBudget}).Prepare(ctx); err != nil {
			return fmt.Errorf("data set %s: %w", name, err)
		}
	}
	return nil
}
