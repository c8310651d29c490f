package cohort

import (
	"sort"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// quartiles are the two values on either side of each quartile, as keys.
type quartiles [3][2]search

// A search finds the value of one rank, a bit at a time, from counts of the values below a bound.
// Halving takes more round trips than dividing in 16 would, but shows far less of the neighbouring values.
type search struct {
	key   uint32 // the bits found so far
	below int64
}

// valueOf gives the number that was written, such as 0.1, rather than the float32 nearest to it.
func valueOf(key uint32) float64 {
	v := exactmath.FromKey(key)
	written, _ := strconv.ParseFloat(strconv.FormatFloat(float64(v), 'g', -1, 32), 64)
	return written
}

// position is where a quartile lies among the sorted values, as in NumPy and R.
func (s *sample) position(quartile int) (rank int64, fraction float64) {
	quarters := (s.size - 1) * int64(quartile+1)
	return quarters / 4, float64(quarters%4) / 4
}

func (s *sample) eachSearch(visit func(search *search, rank int64)) {
	for q := range s.quartiles {
		rank, fraction := s.position(q)
		visit(&s.quartiles[q][0], rank)
		if fraction > 0 {
			visit(&s.quartiles[q][1], rank+1)
		}
	}
}

func (s *sample) countBelow(key uint32) (n int64) {
	for _, part := range s.values {
		n += int64(sort.Search(len(part), func(i int) bool { return exactmath.Key(part[i]) >= key }))
	}
	return n
}

func findQuartiles(samples []*sample, sum sum) error {
	for bit := uint32(1) << 31; bit > 0 && len(samples) > 0; bit >>= 1 {
		for _, s := range samples {
			s.eachSearch(func(search *search, _ int64) { search.below = s.countBelow(search.key | bit) })
		}
		err := sum(func(p *aggregate.Packer) {
			for _, s := range samples {
				s.eachSearch(func(search *search, _ int64) { p.Unsigned(&search.below, exactmath.BitsFor(s.size)) })
			}
		})
		if err != nil {
			return err
		}
		for _, s := range samples {
			s.eachSearch(func(search *search, rank int64) {
				if search.below <= rank {
					search.key |= bit
				}
			})
		}
	}
	return nil
}

func (s *sample) quartileValues() *[3]float64 {
	var values [3]float64
	for q, sides := range s.quartiles {
		values[q] = valueOf(sides[0].key)
		_, fraction := s.position(q)
		if fraction > 0 {
			values[q] += float64(fraction * (valueOf(sides[1].key) - values[q]))
		}
	}
	return &values
}
