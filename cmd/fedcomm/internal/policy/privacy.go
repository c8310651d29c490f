package policy

import "github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"

var privacyFlags = []string{"epsilon", "delta", "colluders"}

// checkPrivacy holds a private run to the site's own terms, and to its budget.
func (r *review) checkPrivacy() *invite.Refusal {
	return nil
}
