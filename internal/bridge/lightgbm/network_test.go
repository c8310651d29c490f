package lightgbm

import (
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

func reducer[T communicator.Element](typeSize int, combine func(a, b T) T) Reducer {
	return Reducer{TypeSize: typeSize, Fold: func(src, dst []byte) {
		for i, v := range reduce.Elements[T](src) {
			reduce.Elements[T](dst)[i] = combine(reduce.Elements[T](dst)[i], v)
		}
	}}
}

func add[T communicator.Element](a, b T) T     { return a + b }
func greater[T communicator.Element](a, b T) T { return max(a, b) }

func TestProbingTellsSumsApartWhateverSizeTheyClaim(t *testing.T) {
	for i, c := range []struct {
		Reducer
		want communicator.Type
	}{
		{reducer(8, add[float64]), communicator.Float64},
		{reducer(4, add[float32]), communicator.Float32},
		{reducer(4, add[int64]), communicator.Int64},
		{reducer(4, add[int32]), communicator.Int32},
		{reducer(2, add[uint32]), communicator.Int32},
		{reducer(2, add[int16]), communicator.Int16},
		{reducer(8, greater[float64]), 0},
		{reducer(2, add[int8]), 0},
		{Reducer{TypeSize: 2094}, 0}, // must not be called
	} {
		if got := c.sumType(); got != c.want {
			t.Errorf("reducer %d: got %v, want %v", i, got, c.want)
		}
	}
}

func TestReduceScatterLeavesOnlyTheResultInABufferThatIsAlsoItsOutput(t *testing.T) {
	blocks := Blocks{Starts: []int32{0, 8, 8}, Lengths: []int32{8, 0, 16}}
	for name, c := range map[string]struct {
		Reducer
		want [3][]float64
	}{
		"sum":     {reducer(8, add[float64]), [3][]float64{{6, 0, 0, 0}, {0, 0, 0, 0}, {60, 600, 0, 0}}},
		"unknown": {reducer(8, greater[float64]), [3][]float64{{3, 0, 0, 0}, {0, 0, 0, 0}, {30, 300, 0, 0}}},
	} {
		comms := commtest.Memory(3)
		err := commtest.Each(3, func(rank int) error {
			defer comms[rank].Close()
			v := float64(rank + 1)
			values := []float64{v, 10 * v, 100 * v, 1000 * v}
			err := New(comms[rank]).ReduceScatter(t.Context(), reduce.Bytes(values), reduce.Bytes(values), blocks, c.Reducer)
			if !slices.Equal(values, c.want[rank]) {
				t.Errorf("%s: rank %d has %v, want %v", name, rank, values, c.want[rank])
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAllgatherMovesItsInputBeforeOverwritingIt(t *testing.T) {
	comms := commtest.Memory(3)
	err := commtest.Each(3, func(rank int) error {
		defer comms[rank].Close()
		mine := []string{"ab", "", "cde"}[rank]
		buf := []byte(mine + "......")[:6]
		err := New(comms[rank]).Allgather(t.Context(), buf[:len(mine)], buf, Blocks{Starts: []int32{0, 2, 2}, Lengths: []int32{2, 0, 3}})
		if string(buf) != "abcde." {
			t.Errorf("rank %d has %q", rank, buf)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
