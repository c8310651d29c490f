package lightgbm

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

func record(feature int32, gain float64, threshold uint32, categories int32, first uint32) []byte {
	s := make([]byte, 94+2*countSize)
	native.PutUint32(s[featureAt:], uint32(feature))
	native.PutUint64(s[gainAt:], math.Float64bits(gain))
	native.PutUint32(s[thresholdAt:], threshold)
	native.PutUint32(s[90:], uint32(categories))
	native.PutUint32(s[94:], first)
	return s
}

func TestASplitOutsideTheBinsNeverReachesLightGBM(t *testing.T) {
	none := record(-1, math.Inf(-1), 0, 0, 0)
	size := int32(len(none))
	routes := map[string]func(*Network, []byte) error{
		"gathered": func(n *Network, splits []byte) error {
			n.last = scatter
			_, err := gather(t, n, splits)
			return err
		},
		"reduced in blocks": func(n *Network, splits []byte) error {
			blocks := Blocks{Starts: []int32{0, size, 2 * size}, Lengths: []int32{size, size, 0}}
			takeAny := Reducer{TypeSize: len(none), Fold: func(src, dst []byte) {
				if !slices.Equal(src, none) {
					copy(dst, src)
				}
			}}
			err := n.ReduceScatter(t.Context(), splits, splits, blocks, takeAny)
			return errors.Join(err, n.Allgather(t.Context(), splits, splits, blocks))
		},
	}
	for name, c := range map[string]struct {
		split []byte
		sound bool
	}{
		"no split":               {none, true},
		"the last bin":           {record(2, 1, 4, 0, 0), true},
		"two categories":         {record(0, 1, 0, 2, 9), true},
		"a gain with no feature": {record(-1, 1, 0, 0, 0), false},
		"NaN with no feature":    {record(-1, math.NaN(), 0, 0, 0), false},
		"an unused feature":      {record(1, 1, 0, 0, 0), false},
		"past the features":      {record(3, 1, 0, 0, 0), false},
		"past the bins":          {record(2, 1, 5, 0, 0), false},
		"past the categories":    {record(0, 1, 0, 1, 10), false},
		"too many categories":    {record(-1, 0, 0, 3, 0), false},
		"a negative count":       {record(-1, 0, 0, -1, 0), false},
	} {
		for route, send := range routes {
			onThree(t, everywhere(Plan{MaxCatThreshold: 2, Bins: []uint32{10, 0, 5}}), func(rank int, n *Network) error {
				splits := slices.Concat(none, none)
				if rank == 1 {
					copy(splits[size:], c.split)
				}
				err := send(n, splits)
				if c.sound && err != nil || !c.sound && !errors.Is(err, communicator.ErrMismatch) {
					t.Errorf("%s, %s: rank %d got %v", name, route, rank, err)
				}
				return nil
			})
		}
	}
}
