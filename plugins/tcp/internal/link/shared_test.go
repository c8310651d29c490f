package link

import (
	"testing"
	"unsafe"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Ranks of different releases map the same memory. If this must change, raise the handshake's version.
func TestVersionOneKeepsItsLayout(t *testing.T) {
	var c counters
	got := [...]uintptr{unsafe.Offsetof(c.sent), unsafe.Offsetof(c.received), unsafe.Offsetof(c.asleep), unsafe.Sizeof(c), countersSize, ringSize, line}
	if want := [...]uintptr{0, 128, 256, 384, 4096, 256 << 10, 64}; got != want {
		t.Errorf("the layout is %v, but was %v", got, want)
	}
}

// FuzzPeersCounters moves steps while the peer writes anything into its counters.
func FuzzPeersCounters(f *testing.F) {
	f.Add(int64(64), int64(64), int64(0), uint32(100), false)
	f.Add(int64(ringSize), int64(burst), int64(-1), uint32(3*ringSize), true)
	f.Add(int64(-1<<63), int64(1<<63-1), int64(1<<40), uint32(ringSize), true)
	f.Add(int64(3), int64(5), int64(0), uint32(80), true)
	rings, buf := make([]byte, 2*ringSize), make([]byte, 4*ringSize)
	f.Fuzz(func(t *testing.T, first, stride, received int64, length uint32, reducing bool) {
		s := &shared{mine: new(counters), theirs: new(counters), out: rings[:ringSize:ringSize], in: rings[ringSize:]}
		l, step := &Link{shared: s}, buf[:int(length)%len(buf)&^7]
		var combine reduce.Func
		if reducing {
			combine = reduce.For(reduce.Float64, reduce.Sum)
		}
		var out, in algorithms.Cursor
		out.Reset(nil, step)
		in.Reset(nil, step)
		for turn := range int64(20) {
			s.theirs.sent.Store(first + turn*stride)
			s.theirs.received.Store(received + turn*stride)
			unsent, awaited := out.Len(), in.Len()
			put, _ := l.put(&out)
			got, _ := l.get(&in, burst, combine)
			if put < 0 || put > burst || put != unsent-out.Len() || got < 0 || got > burst || got != awaited-in.Len() {
				t.Fatalf("turn %d put %d of %d bytes, and got %d of %d", turn, put, unsent, got, awaited)
			}
		}
	})
}
