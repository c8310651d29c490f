package ledger

import (
	"context"
	"fmt"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/private"
)

// Charge is [Ledger.Spend] for a run on which the parties have agreed. The entry need only say what it is for.
// Where no budget sets a limit, it warns that runs add up.
func (l Ledger) Charge(ctx context.Context, agg *aggregate.Aggregator, g private.Guarantee, run Entry, o job.Options) (Total, error) {
	run.Epsilon, run.Delta, run.Colluders = g.Epsilon, g.Delta, g.Colluders
	for rank := range agg.Parties() {
		run.Parties = append(run.Parties, agg.Describe(rank))
	}
	total, err := l.Spend(ctx, run)
	if err != nil {
		return total, err
	}
	if total.Runs > 1 && total.Budget == 0 {
		o.Warn(fmt.Sprintf("runs add up, and with this one the ledger %s stands at %v; a ledger for these people alone, with a budget, would set a limit", l.Path, total))
	}
	if o.Note != nil {
		o.Note(fmt.Sprintf("epsilon %v is in the ledger %s; %s", g.Epsilon, l.Path, noiseShare(g)))
	}
	return total, nil
}

func noiseShare(g private.Guarantee) string {
	if g.Parties-g.Colluders == 1 {
		return "this party adds all the noise that its rows need"
	}
	return fmt.Sprintf("the noise of any %d of the %d parties is enough", g.Parties-g.Colluders, g.Parties)
}
