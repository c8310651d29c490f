package spin

import (
	"testing"
	"time"
)

func TestAPollerStopsWhenReadyOrOutOfYields(t *testing.T) {
	var p Poller
	looks := 0
	if !p.Until(10, func() bool { looks++; return looks == 2 }) || looks != 2 {
		t.Errorf("it looked %d times for what came at the second look", looks)
	}
	looks = 0
	if p.Until(10, func() bool { looks++; return false }) || looks > 11 {
		t.Errorf("it looked %d times in 10 yields", looks)
	}
}

func TestAPollerThatKeepsLosingItsCoreRests(t *testing.T) {
	var p Poller
	for waits := 0; p.restUntil == 0; waits++ {
		if waits == 3 {
			t.Fatal("it still polls after losing three time slices")
		}
		p.Until(10, func() bool { time.Sleep(2 * lostSlice); return false })
	}
	p.restUntil += time.Hour
	looks := 0
	p.Until(10, func() bool { looks++; return false })
	if looks != 1 {
		t.Errorf("it looked %d times while at rest", looks)
	}
}
