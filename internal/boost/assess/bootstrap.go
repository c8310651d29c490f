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

// The bootstrap draws buckets of rows, not rows. A row's hash decides its bucket, and the parties sum a few numbers
// for each. Anyone who knows a row can work out its bucket, so nothing is summed by bucket and score, or by replicate.
const (
	leastBuckets = 10
	mostBuckets  = 200
	replicates   = 1000
)

type bucket struct {
	metric.Tally               // without scores
	influence    exactmath.Sum // on the AUC or the concordance
	shift        float64       // its value, once it is summed
}

func bootstrap(t *table, point metric.Report, sum sum) (map[*metric.Metric]Interval, error) {
	count := int(min(t.rows/leastRows, mostBuckets))
	if count < leastBuckets {
		return nil, nil
	}
	buckets := t.fillBuckets(count)
	err := sum(func(p *aggregate.Packer) {
		for _, b := range buckets {
			b.Walk(p, t.Set)
			p.Sum(&b.influence, t.rows*int64(t.Model.Outputs()))
		}
	})
	if err != nil {
		return nil, err
	}
	filled := 0
	for _, b := range buckets {
		b.shift = b.influence.Value()
		filled += exactmath.Bit(b.Weight > 0)
	}
	if filled < leastBuckets {
		return nil, nil
	}
	draws := t.draw(buckets, point)
	intervals := map[*metric.Metric]Interval{}
	for _, v := range point.Values {
		interval := middle(draws[v.Metric], v, count)
		if interval.Low < interval.High { // rows that all agree say nothing of the spread
			intervals[v.Metric] = interval
		}
	}
	return intervals, nil
}

func (t *table) fillBuckets(count int) []*bucket {
	buckets := make([]*bucket, count)
	for i := range buckets {
		buckets[i] = new(bucket)
	}
	const salt = 0x626f6f74 // so that buckets have nothing to do with folds or samples
	bucketOf := func(s *block.State, row int) int { return int(block.Mix(s.Hashes[row]^salt) % uint64(count)) }
	if influence, _ := t.influence(); influence != nil {
		t.each(func(s *block.State, row int, o outcome) {
			b := buckets[bucketOf(s, row)]
			slice, cell, weight := t.rank(s, row, o)
			b.influence.Add(float64(weight) * influence[slice][cell])
			if t.times != nil {
				b.Weight += weight
			}
		})
	}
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

func ranksRows(m *metric.Metric) bool { return m == metric.AUC || m == metric.Concordance }

// draw returns each metric's value in each replicate.
func (t *table) draw(buckets []*bucket, point metric.Report) map[*metric.Metric][]float64 {
	draws, random := map[*metric.Metric][]float64{}, rand.New(rand.NewPCG(1, 1))
	for range replicates {
		var drawn bucket
		for range buckets {
			b := buckets[random.IntN(len(buckets))]
			drawn.Merge(&b.Tally)
			drawn.shift += b.shift
		}
		if t.times == nil {
			for _, v := range drawn.Report(objective.Of(t.Model).Metrics(), t.Set).Values {
				draws[v.Metric] = append(draws[v.Metric], v.Value)
			}
		}
		for _, v := range point.Values {
			if ranksRows(v.Metric) && v.Value > 0 && v.Value < 1 {
				// The shift goes on the log-odds, so that an interval near 1 is the shorter on that side.
				odds := v.Value / (1 - v.Value) * exactmath.Exp(drawn.shift/(v.Value*(1-v.Value)))
				draws[v.Metric] = append(draws[v.Metric], odds/(1+odds))
			}
		}
	}
	return draws
}

// middle takes 95% of the draws, and widens that as Student's t would for so few buckets.
func middle(draws []float64, point metric.Value, buckets int) Interval {
	if draws == nil {
		return Interval{}
	}
	slices.Sort(draws)
	tail, widening := len(draws)/40, 1+1.8/float64(buckets-1)
	widen := func(end float64) float64 { return point.Value + float64((end-point.Value)*widening) }
	interval := Interval{max(widen(draws[tail]), 0), widen(draws[len(draws)-1-tail])}
	if ranksRows(point.Metric) || point.Metric == metric.Accuracy {
		interval.High = min(interval.High, 1)
	}
	return interval
}
