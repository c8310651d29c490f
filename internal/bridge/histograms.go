package bridge

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	// fewestValues keeps small sums exact, which may be no histograms, and would gain nothing.
	fewestValues = 64
	// headroom is how many bits a party's bin may rise above the largest recent sum.
	// It grows by as much, up to mostHeadroom, where parties' gradients cancel.
	headroom, mostHeadroom = 4, 16
	// leastUnits is the size, in units, that a node's largest gradient and largest hessian must reach.
	leastUnits = 1 << 36
	// widestExponent keeps a unit and its inverse normal numbers.
	widestExponent = 900
)

// pair holds something of the gradients, then of the hessians.
type pair [2]float64

// Summer sums a trainer's histograms, which are pairs of a gradient and a hessian.
//
// A masked float takes 16 bytes, so under masks it sends each value as an int64. The units
// come from earlier sums, which all parties know, and so cost no call and show nothing.
// What they are too small or too coarse for is summed again as floats, so nothing is clipped.
type Summer struct {
	comm          *communicator.Comm
	peak, earlier pair // the largest sums of this round, and of the one before
	extraHeadroom int
	lanes         []int64
}

// NewSummer returns a Summer for one training run. All ranks must use theirs alike.
func NewSummer(comm *communicator.Comm) *Summer { return &Summer{comm: comm} }

// NextRound lets the units follow gradients that shrink.
func (s *Summer) NextRound() {
	if s.peak != (pair{}) {
		s.peak, s.earlier = pair{}, s.peak
	}
}

// Sum replaces the histograms in values, of nodeSize values each, with their sums over all ranks.
func (s *Summer) Sum(ctx context.Context, values []float64, nodeSize int) error {
	if !s.comm.Info().MasksSums || nodeSize < fewestValues || nodeSize%2 != 0 {
		return communicator.Allreduce(ctx, s.comm, values, communicator.Sum)
	}
	unit, known := s.units()
	if !known {
		return s.sumExactly(ctx, values)
	}
	s.lanes = slices.Grow(s.lanes[:0], len(values)+1)[:len(values)+1]
	lanes, misfits := s.lanes[:len(values)], &s.lanes[len(values)]
	*misfits = 0
	if !encode(lanes, values, unit, s.limit()) {
		*misfits = 1
	}
	if err := communicator.Allreduce(ctx, s.comm, s.lanes, communicator.Sum); err != nil {
		return err
	}
	if *misfits != 0 {
		return s.sumMisfit(ctx, values, unit)
	}
	var coarse [][]float64
	for at := 0; at < len(values); at += nodeSize {
		node, sums := values[at:][:nodeSize], lanes[at:][:nodeSize]
		top := largest(sums)
		if min(top[0], top[1]) < leastUnits {
			coarse = append(coarse, node)
			continue
		}
		for i, sum := range sums {
			node[i] = float64(sum) * unit[i&1]
		}
		s.observe(pair{top[0] * unit[0], top[1] * unit[1]})
	}
	return s.sumNodesExactly(ctx, coarse)
}

// limit bounds a party's lanes, so that all parties' add up within an int64.
func (s *Summer) limit() float64 { return math.Ldexp(1, 63-bits.Len(uint(s.comm.Size()-1))) }

// units are powers of two, so that sums of float32 gradients are most often whole numbers of them.
func (s *Summer) units() (unit pair, known bool) {
	for i := range unit {
		peak := max(s.peak[i], s.earlier[i])
		_, exponent := math.Frexp(peak)
		if peak == 0 || max(exponent, -exponent) > widestExponent {
			return unit, false
		}
		unit[i] = math.Ldexp(1, exponent+headroom+s.extraHeadroom) / s.limit()
	}
	return unit, true
}

func (s *Summer) observe(top pair) {
	for i, x := range top {
		if x <= math.MaxFloat64 {
			s.peak[i] = max(s.peak[i], x)
		}
	}
}

func (s *Summer) sumExactly(ctx context.Context, values []float64) error {
	err := communicator.Allreduce(ctx, s.comm, values, communicator.Sum)
	s.observe(largest(values))
	return err
}

// sumMisfit repeats a call in which some party's value passed the limit.
func (s *Summer) sumMisfit(ctx context.Context, values []float64, tried pair) error {
	err := s.sumExactly(ctx, values)
	if unit, _ := s.units(); unit == tried { // the sums have not grown, so the parties' values cancel
		s.extraHeadroom = min(s.extraHeadroom+headroom, mostHeadroom-headroom)
	}
	return err
}

// sumNodesExactly makes one call for all the nodes, if there are any.
func (s *Summer) sumNodesExactly(ctx context.Context, nodes [][]float64) error {
	if len(nodes) == 0 {
		return nil
	}
	values := slices.Concat(nodes...)
	err := s.sumExactly(ctx, values)
	for _, node := range nodes {
		values = values[copy(node, values):]
	}
	return err
}

// encode rounds values to whole units, from -limit to below limit, and reports whether all fit.
// One that does not fit still sends its low digits. A zero or the limit in its place would
// let the others take this sum from the exact one, and so read the value.
func encode(lanes []int64, values []float64, unit pair, limit float64) (fits bool) {
	scale := pair{1 / unit[0], 1 / unit[1]}
	fits = true
	for i, x := range values {
		units := math.RoundToEven(x * scale[i&1])
		if math.Abs(units) < limit {
			lanes[i] = int64(units)
			continue
		}
		fits = false
		lanes[i] = lowDigits(units, limit)
	}
	return fits
}

func lowDigits(units, limit float64) int64 {
	low := math.Remainder(units, 2*limit)
	switch {
	case math.IsNaN(low):
		return 0
	case low == limit:
		return int64(-limit)
	}
	return int64(low)
}

func largest[T int64 | float64](values []T) (top pair) {
	for i, x := range values {
		if size := math.Abs(float64(x)); size > top[i&1] {
			top[i&1] = size
		}
	}
	return top
}
