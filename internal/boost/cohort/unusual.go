package cohort

import (
	"math"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// unusual counts what the mean and the deviation of a coded column would give away.
type unusual struct {
	offMedian int64
	codes     [11]int64 // the values from -1 to 9
}

func (s *sample) countEqual(key uint32) int64 { return s.countBelow(key+1) - s.countBelow(key) }

func countUnusual(samples []*sample, sum sum) error {
	for _, s := range samples {
		s.unusual.offMedian = s.countBelow(math.MaxUint32) - s.countEqual(s.quartiles[1][0].key)
		for i := range s.unusual.codes {
			s.unusual.codes[i] = s.countEqual(exactmath.Key(float32(i - 1)))
		}
	}
	return sum(func(p *aggregate.Packer) {
		for _, s := range samples {
			p.Unsigned(&s.unusual.offMedian, exactmath.BitsFor(s.size))
			p.Counts(s.unusual.codes[:], exactmath.BitsFor(s.size))
		}
	})
}

// fewest returns the rows of the rarest code if there are at most three, whose rows
// follow from the mean and the deviation. Otherwise it returns those off the median.
func (s *sample) fewest() int64 {
	used := slices.DeleteFunc(slices.Clone(s.unusual.codes[:]), func(n int64) bool { return n == 0 })
	var coded int64
	for _, n := range used {
		coded += n
	}
	if coded == s.size && len(used) > 1 && len(used) <= 3 {
		return slices.Min(used)
	}
	return s.unusual.offMedian
}
