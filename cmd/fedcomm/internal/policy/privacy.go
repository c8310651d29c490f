package policy

import (
	"errors"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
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
	case r.dataset.EpsilonBudget == 0:
		return nil
	}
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
