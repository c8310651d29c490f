package agree

import (
	"fmt"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/sitecheck"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// standardised has a 1 for each of the model's features that this party has scaled on its own rows.
func (party *Party) standardised() []int64 {
	features := party.agreed.Model.Features
	marks := make([]int64, len(features))
	if party.Aggregator.Parties() == 1 || party.agreed.Resumes { // a job that has begun is allowed to finish
		return marks
	}
	parallel.For(max(party.Threads, 1), len(features), func(_, f int) {
		marks[f] = int64(exactmath.Bit(sitecheck.Standardised(party.Train.Column(features[f].Name), party.Train.Rows)))
	})
	return marks
}

// refuseStandardised takes the sum of those marks. One party's scale may be the one that all have agreed on.
func (party *Party) refuseStandardised(parties []int64) error {
	var names []string
	for f, count := range parties {
		if count > 1 {
			names = append(names, party.agreed.Model.Features[f].Name)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("the columns %s have a mean of 0 and a deviation of 1 within each of several parties, so each has scaled its own rows, "+
		"and equal values no longer mean the same; leave them unscaled, which suits trees, or in Python use fedcomm.sklearn.StandardScaler", frame.QuoteNames(names))
}
