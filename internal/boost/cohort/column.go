package cohort

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// A column is one on its way from this party's values to figures.
type column struct {
	model.Feature
	withheld int64 // the parties that ask for it
	// counts are by group, and then by level: the categories and the rare ones, or
	// just the values that are present; and last the missing ones.
	counts  [][]int64
	values  [][]float32 // by group, sorted; this party's alone
	pooled  []*cell     // by level, if these are one party's own rows
	samples []*sample   // by group, and last of all groups; nil for too few rows
}

// levels finds a column's values among names.
type levels struct {
	column *frame.Column
	names  []string
	known  map[float32]int
}

func newLevels(column *frame.Column, names []string) levels {
	return levels{column, names, map[float32]int{}}
}

// of returns the index of a value's name, or the number of names if it has none.
func (l levels) of(v float32) int {
	if v != v {
		return len(l.names)
	}
	i, found := l.known[v]
	if !found {
		i = frame.Find(l.names, l.column.Spell(v))
		if i < 0 {
			i = len(l.names)
		}
		l.known[v] = i
	}
	return i
}

func collect(rows Rows, groups *grouping) []*column {
	columns := make([]*column, len(rows.Columns))
	parallel.For(rows.Threads, len(columns), func(_, i int) {
		c := &column{Feature: rows.Columns[i], values: make([][]float32, len(groups.names))}
		c.withheld = int64(exactmath.Bit(frame.Find(rows.Withheld, c.Name) >= 0))
		for range groups.names {
			c.counts = append(c.counts, make([]int64, len(c.Categories)+2))
		}
		c.add(rows.Frame.Column(c.Name), groups.of)
		columns[i] = c
	})
	return columns
}

func (c *column) add(source *frame.Column, groupOf []int8) {
	other, missing := len(c.Categories), len(c.Categories)+1
	levels := newLevels(source, c.Categories)
	for row, group := range groupOf {
		switch v := source.At(row); {
		case group < 0:
		case v != v:
			c.counts[group][missing]++
		case c.Categorical:
			c.counts[group][levels.of(v)]++
		default:
			c.counts[group][other]++
			c.values[group] = append(c.values[group], v)
		}
	}
	for _, values := range c.values {
		slices.Sort(values)
	}
}

// ungrouped returns the same rows as one group. Call it before any sum.
func (c *column) ungrouped() *column {
	return &column{Feature: c.Feature, counts: [][]int64{totals(c.counts)}, values: c.values}
}

func totals(counts [][]int64) []int64 {
	total := make([]int64, len(counts[0]))
	for _, group := range counts {
		exactmath.AddInto(total, group)
	}
	return total
}

// A sample is the numbers of one column and group.
type sample struct {
	values         [][]float32 // this party's, in sorted parts
	size           int64
	total, squares exactmath.Sum // the squares are about the mean
	quartiles      quartiles
	unusual        unusual
}

func (s *sample) mean() float64 { return s.total.Value() / float64(s.size) }

func (s *sample) deviation() float64 { return math.Sqrt(s.squares.Value() / float64(s.size-1)) }

func (s *sample) each(visit func(v float64)) {
	for _, part := range s.values {
		for _, v := range part {
			visit(float64(v))
		}
	}
}

// complete sums the counts, and then the figures of those samples that may be shown.
func complete(columns []*column, sum sum) error {
	err := sum(func(p *aggregate.Packer) {
		for _, c := range columns {
			p.Unsigned(&c.withheld, countWidth)
			for _, counts := range c.counts {
				p.Counts(counts, countWidth)
			}
		}
	})
	if err != nil {
		return err
	}
	var samples []*sample
	for _, c := range columns {
		samples = append(samples, c.startSamples()...)
	}
	if err := sumMoments(samples, sum); err != nil {
		return err
	}
	if err := findQuartiles(samples, sum); err != nil {
		return err
	}
	return countUnusual(samples, sum)
}

// startSamples returns the samples that are large enough, of a column whose counts have been summed.
func (c *column) startSamples() (large []*sample) {
	groups := len(c.counts)
	c.samples = make([]*sample, groups+1)
	if c.Categorical || c.withheld > 0 {
		return nil
	}
	all := &sample{values: c.values, size: totals(c.counts)[0]}
	if all.size < LeastRows {
		return nil
	}
	c.samples[groups] = all
	large = append(large, all)
	for i, counts := range c.counts {
		if groups > 1 && counts[0] >= LeastRows {
			c.samples[i] = &sample{values: c.values[i : i+1], size: counts[0]}
			large = append(large, c.samples[i])
		}
	}
	return large
}

// sumMoments takes two sums, since squares about 0 would lose the spread of values that are far from it.
func sumMoments(samples []*sample, sum sum) error {
	for _, s := range samples {
		s.each(s.total.Add)
	}
	err := sum(func(p *aggregate.Packer) {
		for _, s := range samples {
			p.Sum(&s.total, s.size)
		}
	})
	if err != nil {
		return err
	}
	for _, s := range samples {
		mean := s.mean()
		s.each(func(v float64) { s.squares.Add((v - mean) * (v - mean)) })
	}
	return sum(func(p *aggregate.Packer) {
		for _, s := range samples {
			p.Sum(&s.squares, s.size)
		}
	})
}
