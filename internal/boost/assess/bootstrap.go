package assess

import (
	"math/rand/v2"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
)

// The bootstrap draws buckets of rows, not rows. A row's hash decides its bucket, and the parties sum each
// bucket's tally once. Summing every replicate instead would show each lone row's draws, and so its hash.
const (
	rowsPerBucket = 5
	leastBuckets  = 15
	mostBuckets   = 200
	replicates    = 1000
)

type bucket struct {
	metric.Tally // without scores
	ranks        ranks
	filled       []place // of the summed ranks, most of which are 0 in a small table
}

type place struct{ slice, cell int }

func (b *bucket) findFilled() {
	for slice, cells := range b.ranks {
		for cell, weight := range cells {
			if weight != 0 {
				b.filled = append(b.filled, place{slice, cell})
			}
		}
	}
}

func bootstrap(t *table, sum sum) (map[*metric.Metric]Interval, error) {
	count := int(min(t.rows/rowsPerBucket, mostBuckets))
	if count < leastBuckets {
		return nil, nil
	}
	buckets := t.fillBuckets(count)
	err := sum(func(p *aggregate.Packer) {
		for _, b := range buckets {
			b.Walk(p, t.Set)
			t.walkRanks(p, b.ranks)
		}
	})
	if err != nil {
		return nil, err
	}
	filled := 0
	for _, b := range buckets {
		b.findFilled()
		filled += exactmath.Bit(b.Weight > 0)
	}
	if filled < leastBuckets {
		return nil, nil
	}
	draws, drawn := map[*metric.Metric][]float64{}, make([]*bucket, count)
	random := rand.New(rand.NewPCG(1, 1))
	for range replicates {
		for i := range drawn {
			drawn[i] = buckets[random.IntN(count)]
		}
		for _, v := range t.measure(drawn).Values {
			draws[v.Metric] = append(draws[v.Metric], v.Value)
		}
	}
	return intervals(draws, t.measure(buckets), t.Pooled), nil
}

func (t *table) fillBuckets(count int) []*bucket {
	buckets := make([]*bucket, count)
	for i := range buckets {
		buckets[i] = &bucket{ranks: t.newRanks()}
	}
	const salt = 0x626f6f74 // so that buckets have nothing to do with folds or samples
	bucketOf := func(s *block.State, row int) int { return int(block.Mix(s.Hashes[row]^salt) % uint64(count)) }
	t.each(func(s *block.State, row int, o outcome) {
		b := buckets[bucketOf(s, row)]
		t.rank(b.ranks, s, row, o)
		if t.times != nil {
			b.Weight += exactmath.Quantise(s.Weight(row), t.Set.Weights.Factor())
		}
	})
	if t.times != nil {
		return buckets // Cox's loss is no sum over rows
	}
	for _, s := range t.States {
		rows := make([][]int, count)
		for row := range s.Rows {
			i := bucketOf(s, row)
			rows[i] = append(rows[i], row)
		}
		for i, b := range buckets {
			pass := objective.Measure(t.Model, t.Set, []*block.State{s.Select(rows[i])}, exactmath.Scales{}, false, 1)
			b.Merge(&pass.Tally)
		}
	}
	return buckets
}

func (t *table) measure(buckets []*bucket) metric.Report {
	var tally metric.Tally
	ranks := t.newRanks()
	for _, b := range buckets {
		tally.Merge(&b.Tally)
		for _, p := range b.filled {
			ranks[p.slice][p.cell] += b.ranks[p.slice][p.cell]
		}
	}
	if t.times == nil {
		tally.Scores = ranks
		return tally.Report(objective.Of(t.Model).Metrics(), t.Set)
	}
	tally.Risks = metric.NewRisks(len(ranks))
	for i, cells := range ranks {
		copy(tally.Risks[i], cells)
	}
	return tally.Report([]*metric.Metric{metric.Concordance}, t.Set)
}

// intervals takes the middle 95% of the draws. Ranges of score are coarser than those
// behind the reported figures, so it moves each interval by the difference that this makes.
func intervals(draws map[*metric.Metric][]float64, coarse, reported metric.Report) map[*metric.Metric]Interval {
	found := map[*metric.Metric]Interval{}
	for _, v := range reported.Values {
		values := draws[v.Metric]
		i := slices.IndexFunc(coarse.Values, func(other metric.Value) bool { return other.Metric == v.Metric })
		if i < 0 || len(values) < replicates*9/10 { // a class is so rare that many draws lack it
			continue
		}
		slices.Sort(values)
		shift, tail := v.Value-coarse.Values[i].Value, len(values)/40
		interval := Interval{max(values[tail]+shift, 0), values[len(values)-1-tail] + shift}
		if v.Metric == metric.AUC || v.Metric == metric.Accuracy || v.Metric == metric.Concordance {
			interval.High = min(interval.High, 1)
		}
		if interval.Low < interval.High { // rows that all agree say nothing of the spread
			found[v.Metric] = interval
		}
	}
	return found
}
