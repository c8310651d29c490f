package crossval

import (
	"cmp"
	"context"
	"sync"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// freeMemory is replaced in tests.
var freeMemory = memory.Free

// atOnce returns how many of n things, of that many bytes here, fit in every party's memory.
// The parties sum their vetoes of each power of two, so none shows the size of its table.
func atOnce(ctx context.Context, agg *aggregate.Aggregator, n int, bytes int64) (int, error) {
	const mostAtOnce = 512 // more would save nothing, since their bytes take longer than a round trip
	var sizes, vetoes []int64
	fits := freeMemory() / 2 / max(bytes, 1) // the rest is for garbage, and for the copies that a call makes
	for size := int64(2); size <= mostAtOnce; size *= 2 {
		sizes = append(sizes, min(size, int64(n)))
		vetoes = append(vetoes, int64(exactmath.Bit(fits < min(size, int64(n)))))
	}
	err := agg.Sum(ctx, aggregate.Counts, func(p *aggregate.Packer) { p.Counts(vetoes, exactmath.BitsFor(int64(agg.Parties()))) })
	agreed := 1
	for i, size := range sizes {
		if vetoes[i] == 0 {
			agreed = int(size)
		}
	}
	return agreed, err
}

// inBatches runs n things, so many at a time that share their round trips, and returns the first error.
func inBatches(ctx context.Context, agg *aggregate.Aggregator, n, size int, run func(i int, agg *aggregate.Aggregator) error) error {
	for first := 0; first < n; first += size {
		errs := make([]error, min(size, n-first))
		err := agg.Together(ctx, len(errs), func(i int, agg *aggregate.Aggregator) error {
			errs[i] = run(first+i, agg)
			return errs[i]
		})
		if err != nil {
			return cmp.Or(append(errs, err)...)
		}
	}
	return nil
}

// progress counts the rounds of all models.
type progress struct {
	mu         sync.Mutex
	done, most int64
	report     func(done, most int64)
}

func (p *progress) add(rounds int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += rounds
	p.report(p.done, p.most)
}
