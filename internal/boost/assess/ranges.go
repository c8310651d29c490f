package assess

import (
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

// stepBits keeps a value's sign, its exponent and five bits more, so a step is about 3% wide. An exact score would
// show which leaves a row fell in.
const stepBits = 14

// ranges divide values into runs of like numbers of rows.
type ranges struct {
	rows  []int64 // by step
	of    []uint8 // by step
	count int
}

func newRanges() *ranges { return &ranges{rows: make([]int64, 1<<stepBits)} }

func stepOf(v float64) uint32 { return exactmath.Key(float32(v)) >> (32 - stepBits) }

func (r *ranges) add(v float64) { r.rows[stepOf(v)]++ }

func (r *ranges) walk(p *aggregate.Packer, rows int64) { p.Counts(r.rows, exactmath.BitsFor(rows)) }

// cut makes at most that many ranges, once the counts are summed.
func (r *ranges) cut(rows int64, most int) error {
	var counted int64
	for _, n := range r.rows {
		counted += n
	}
	if counted > rows {
		return aggregate.ErrFalseSums
	}
	r.of = runs(r.rows, max((rows+int64(most)-1)/int64(most), leastRows))
	r.count = int(r.of[len(r.of)-1]) + 1
	return nil
}

func (r *ranges) find(v float64) int { return int(r.of[stepOf(v)]) }

// runs numbers runs of neighbouring counts that each reach a size. What is left over joins the last.
func runs(counts []int64, size int64) []uint8 {
	var left, held int64
	for _, n := range counts {
		left += n
	}
	numbers, run := make([]uint8, len(counts)), uint8(0)
	for i, n := range counts {
		if held >= size && left >= max(size/2, leastRows) {
			run++
			held = 0
		}
		numbers[i] = run
		held += n
		left -= n
	}
	return numbers
}
