package chunk

import (
	"errors"
	"math/rand/v2"
	"testing"
)

func TestChunksCoverEachBlockOnceAndFit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	const size = 64 << 10
	for trial := range 2000 {
		elem, length := 1<<random.IntN(4), 0
		counts := make([]int, 1+random.IntN(1<<random.IntN(9)))
		for i := range counts {
			counts[i] = random.IntN(1 + 1<<random.IntN(20)/len(counts))
			length += counts[i]
		}
		blocks := counts
		if trial%3 == 0 {
			counts, blocks = nil, []int{length}
		}
		var p Plan
		p.Reset(elem, length, counts, size)
		filled, at := make([]int, p.Len()), 0
		for b, n := range blocks {
			end := at + n*elem
			for j := range p.Len() {
				lo, hi := p.Span(j, b)
				if lo != at || hi < lo || hi%elem != 0 {
					t.Fatalf("trial %d: chunk %d of block %d is %d:%d, want it to start at %d", trial, j, b, lo, hi, at)
				}
				filled[j] += hi - lo
				if filled[j] > size {
					t.Fatalf("trial %d: chunk %d holds %d bytes", trial, j, filled[j])
				}
				at = hi
			}
			if at != end {
				t.Fatalf("trial %d: block %d ends at %d, want %d", trial, b, at, end)
			}
		}
	}
}

func TestTheLargestCallDoesNotOverflow(t *testing.T) {
	var p Plan
	p.Reset(1, 1<<40, []int{1 << 40, 0}, 64<<10)
	if lo, hi := p.Span(p.Len()-1, 0); hi != 1<<40 || hi-lo > 64<<10 {
		t.Fatalf("the last chunk is %d:%d", lo, hi)
	}
}

func TestMisuseIsCaught(t *testing.T) {
	s := Slices{Data: make([]byte, 30)}
	s.Reset(1, 30, nil, 10)
	s.Start(2)
	if err := s.Release(); !errors.Is(err, errMisuse) {
		t.Errorf("releasing nothing gave %v", err)
	}
	for i, want := range []error{nil, nil, errMisuse} {
		if _, err := s.Next(); !errors.Is(err, want) {
			t.Errorf("taking chunk %d in a window of 2 gave %v", i, err)
		}
	}
	if s.Finished() == nil {
		t.Error("a call with chunks left counts as finished")
	}
}
