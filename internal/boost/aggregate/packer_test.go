package aggregate

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
)

func TestSummingPackedLanesSumsTheValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parties := rapid.SampledFrom([]int{2, 3, 4, 5, 9, 1000}).Draw(t, "parties")
		widths := rapid.SliceOf(rapid.UintRange(0, 61)).Draw(t, "widths")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		walk := func(p *Packer, values []int64) {
			for i, width := range widths {
				if width%3 == 0 {
					p.Unsigned(&values[i], width)
				} else {
					p.signed(&values[i], width)
				}
			}
		}
		want, room := make([]int64, len(widths)), make([]int64, len(widths))
		var p, total Packer
		for party := range parties {
			values := make([]int64, len(widths))
			for i, width := range widths {
				if party == 0 {
					room[i] = 1<<width - 1
				}
				values[i] = []int64{0, room[i], random.Int64N(room[i] + 1)}[random.IntN(3)]
				room[i] -= values[i]
				if width%3 != 0 && random.IntN(2) == 0 {
					values[i] = -values[i]
				}
			}
			exactmath.AddInto(want, values)
			p.startPacking(parties)
			walk(&p, values)
			p.finishPacking()
			if p.overflow {
				t.Fatal("a value that fits was refused")
			}
			if party == 0 {
				total.startPacking(parties)
				total.lanes = make([]uint64, len(p.lanes))
			}
			for i, lane := range p.lanes {
				total.lanes[i] += lane
				if total.lanes[i] < lane {
					t.Fatal("a lane overflowed")
				}
			}
		}
		got := make([]int64, len(widths))
		total.startUnpacking()
		walk(&total, got)
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestACountedPairIsPackedAsItsThreeValuesAre(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		widths := rapid.SliceOfN(rapid.UintRange(0, 30), 3, 3).Draw(t, "widths")
		draw := func(width uint) int64 { return rapid.Int64Range(0, 1<<width-1).Draw(t, "value") }
		pair, rows := exactmath.Pair{G: draw(widths[0]) - (1<<widths[0]-1)/2, H: draw(widths[1])}, draw(widths[2])
		var joined, apart Packer
		joined.startPacking(3)
		joined.CountedPair(&pair, &rows, widths[0], widths[1], widths[2])
		joined.finishPacking()
		apart.startPacking(3)
		apart.Unsigned(&rows, widths[2])
		apart.Unsigned(&pair.H, widths[1])
		apart.signed(&pair.G, widths[0])
		apart.finishPacking()
		var got exactmath.Pair
		var gotRows int64
		apart.startUnpacking()
		apart.CountedPair(&got, &gotRows, widths[0], widths[1], widths[2])
		if !slices.Equal(joined.lanes, apart.lanes) || got != pair || gotRows != rows {
			t.Fatalf("%v and %d came back as %v and %d", pair, rows, got, gotRows)
		}
	})
}

func TestPackingNoticesAValueThatDoesNotFit(t *testing.T) {
	for _, v := range []int64{-1, 8} {
		var p Packer
		p.startPacking(2)
		p.Unsigned(&v, 3)
		if !p.overflow {
			t.Errorf("%d fitted in 3 bits", v)
		}
	}
}
