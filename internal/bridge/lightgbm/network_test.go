package lightgbm

import (
	"bytes"
	"errors"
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

// onThree runs a function with each of three ranks' Networks.
func onThree(t *testing.T, plan func(rank int) Plan, run func(rank int, n *Network) error) {
	t.Helper()
	comms := commtest.Memory(3)
	err := commtest.Each(3, func(rank int) error {
		defer comms[rank].Close()
		return run(rank, New(comms[rank], plan(rank)))
	})
	if err != nil {
		t.Fatal(err)
	}
}

func everywhere(plan Plan) func(int) Plan { return func(int) Plan { return plan } }

func TestReduceScatterLeavesOnlyTheResultInABufferThatIsAlsoItsOutput(t *testing.T) {
	blocks := Blocks{Starts: []int32{0, 8, 8}, Lengths: []int32{8, 0, 16}}
	for name, c := range map[string]struct {
		Reducer
		want [3][]float64
	}{
		"sum":    {reducer(8, add[float64]), [3][]float64{{6, 0, 0, 0}, {0, 0, 0, 0}, {60, 600, 0, 0}}},
		"splits": {reducer(94, greater[float64]), [3][]float64{{3, 0, 0, 0}, {0, 0, 0, 0}, {30, 300, 0, 0}}},
	} {
		onThree(t, everywhere(Plan{}), func(rank int, n *Network) error {
			v := float64(rank + 1)
			values := []float64{v, 10 * v, 100 * v, 1000 * v}
			err := n.ReduceScatter(t.Context(), reduce.Bytes(values), reduce.Bytes(values), blocks, c.Reducer)
			if !slices.Equal(values, c.want[rank]) {
				t.Errorf("%s: rank %d has %v, want %v", name, rank, values, c.want[rank])
			}
			return err
		})
	}
}

func TestAllgatherMovesItsInputBeforeOverwritingIt(t *testing.T) {
	onThree(t, everywhere(Plan{OwnWay: true}), func(rank int, n *Network) error {
		mine := []string{"ab", "", "cde"}[rank]
		buf := []byte(mine + "......")[:6]
		err := n.Allgather(t.Context(), buf[:len(mine)], buf, Blocks{Starts: []int32{0, 2, 2}, Lengths: []int32{2, 0, 3}})
		if string(buf) != "abcde." {
			t.Errorf("rank %d has %q", rank, buf)
		}
		return err
	})
}

// gather makes the call by which LightGBM sums a few bytes.
func gather(t *testing.T, n *Network, in []byte) ([]byte, error) {
	size := int32(len(in))
	out := bytes.Repeat([]byte{0xff}, 3*len(in))
	return out, n.Allgather(t.Context(), in, out, Blocks{Starts: []int32{0, size, 2 * size}, Lengths: []int32{size, size, size}})
}

func TestSmallSumsComeBackAsTheTotalAndZeros(t *testing.T) {
	for _, reversed := range []bool{false, true} {
		root := func(rows int32, gradient, hessian float64) []byte {
			parts := [][]byte{reduce.Bytes([]int32{rows, 0x5a5a5a5a}), appendFloat(nil, gradient), appendFloat(nil, hessian)}
			if reversed {
				slices.Reverse(parts)
			}
			return slices.Concat(parts...)
		}
		plan := func(rank int) Plan { return Plan{Rows: 100, Empty: rank == 2, ReversedTuples: reversed} }
		onThree(t, plan, func(rank int, n *Network) error {
			count, err1 := gather(t, n, reduce.Bytes([]int32{int32(10 + rank)}))
			weight, err2 := gather(t, n, appendFloat(nil, float64(rank)/2))
			totals, err3 := gather(t, n, root(int32(50+rank), -1.5, float64(rank)+0.25))
			wantTotals := append(bytes.ReplaceAll(root(101, -3, 1.5), []byte("ZZZZ"), make([]byte, 4)), make([]byte, 2*rootSize)...)
			if !slices.Equal(reduce.Elements[int32](count), []int32{21, 0, 0}) ||
				!slices.Equal(reduce.Elements[float64](weight), []float64{1.5, 0, 0}) || !bytes.Equal(totals, wantTotals) {
				t.Errorf("rank %d has the count %x, the weight %x and the totals %x", rank, count, weight, totals)
			}
			return errors.Join(err1, err2, err3)
		})
	}
}

func TestWhatThePlanDoesNotAccountForIsRefusedBeforeItIsSent(t *testing.T) {
	// The other ranks make no call, so one that was sent would not return.
	comms := commtest.Memory(3)
	for _, comm := range comms {
		defer comm.Close()
	}
	plan := Plan{MaxCatThreshold: 32}
	for size := 1; size < 600; size++ {
		if size == countSize || size == floatSize {
			continue
		}
		// As totals of a tree, these bytes count more rows than the rank has. As splits, they follow no histogram.
		_, err := gather(t, New(comms[0], plan), bytes.Repeat([]byte{1}, size))
		if !errors.Is(err, communicator.ErrUnsupported) {
			t.Errorf("a gather of %d bytes gave %v", size, err)
		}
	}
	values := reduce.Bytes(make([]float64, 3))
	blocks := Blocks{Starts: []int32{0, 8, 16}, Lengths: []int32{8, 8, 8}}
	err := New(comms[0], plan).ReduceScatter(t.Context(), values, values, blocks, reducer(8, greater[float64]))
	if !errors.Is(err, communicator.ErrUnsupported) {
		t.Errorf("a maximum gave %v", err)
	}
}
