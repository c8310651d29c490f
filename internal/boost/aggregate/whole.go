package aggregate

import (
	"context"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// SumWhole replaces each value by its total over all parties, and gives each a word of its own. Noisy
// values need that: a [Packer]'s carries show more than the totals, and its widths assume exact counts.
// It is not for the aggregators of [Aggregator.Together].
func (a *Aggregator) SumWhole(ctx context.Context, what Disclosure, values []int64) error {
	if a.comm.Size() == 1 {
		return context.Cause(ctx)
	}
	defer a.waitedSince(time.Now())
	a.trips++
	a.traffic[what].Trips++
	a.traffic[what].Calls++
	a.traffic[what].Bytes += int64(8 * len(values))
	return communicator.Allreduce(ctx, a.comm, values, communicator.Sum)
}
