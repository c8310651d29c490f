package engine

import (
	"bytes"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
)

var known = request{"known", shape{kind: communicator.KindAllgather, element: communicator.Int8, bytes: 6}}

// FuzzNegotiation takes three ranks' reports through all that a cycle does with them before it moves data.
func FuzzNegotiation(f *testing.F) {
	comms := commtest.Memory(3)
	f.Cleanup(func() { _ = commtest.Each(3, func(rank int) error { return comms[rank].Close() }) })
	c := newCache(4)
	c.use(known)
	encoded := func(state flags, requests ...request) []byte {
		return (&report{state, setting{1, 2, 1}, requests}).encode(nil, c)
	}
	sum := request{"sum", shape{kind: communicator.KindAllreduce, element: communicator.Float32, operator: communicator.Sum, bytes: 8}}
	sent := request{"sent", shape{kind: communicator.KindBroadcast, element: communicator.Uint8, root: 1, bytes: 1 << 31}}
	all := encoded(hasNews, known, sum, sent)
	f.Add(all, all, all)
	f.Add(all, encoded(hasJoined), encoded(isStalled, sent, sum, sum))
	f.Add(encoded(isOverdue, sum), encoded(isClosing, request{"sum", sent.shape}), all)
	f.Add(all, all[:len(all)-1], []byte{0, 0, 0, 0, 2})
	f.Fuzz(func(t *testing.T, first, second, third []byte) {
		e := &Engine{data: comms[0], control: comms[0]}
		n := newNegotiator(e, 0)
		n.cache = c
		a, err := n.agree([][]byte{first, second, third})
		if err != nil {
			return
		}
		newTuner(Options{}, 0).apply(a.setting, &e.stats)
		for _, r := range a.reports {
			var again report
			if err := again.decode(r.encode(nil, c), c); err != nil || again.flags != r.flags || !slices.Equal(again.requests, r.requests) {
				t.Fatalf("%+v came back as %+v, %v", r, again, err)
			}
			if len(r.requests) > 0 {
				e.lacking(a.reports, []string{r.requests[0].name})
			}
		}
		for _, op := range a.operations {
			for rank, r := range a.reports {
				if op.err == nil && !slices.Contains(r.requests, op.request) && (r.flags&hasJoined == 0 || op.bytes > maxStandIn) {
					t.Fatalf("%+v runs without rank %d", op, rank)
				}
			}
		}
		for _, b := range (&fuser{e: e}).pack(a.operations, 64) {
			if err := b.check(3); err != nil || b.bytes > 64 && len(b.operations) > 1 {
				t.Fatalf("the batch %+v cannot run: %v", b, err)
			}
			fillNeutral(make([]byte, min(b.bytes, 64)), b.shape)
		}
	})
}

func TestAReportOfTooManyRequestsIsRefused(t *testing.T) {
	c := newCache(1)
	c.use(known)
	if new(report).decode(bytes.Repeat([]byte{1}, headerSize+maxOutstanding+1), c) == nil {
		t.Error("it was read")
	}
}

func TestTheCacheEvictsTheLeastRecentlyUsed(t *testing.T) {
	c := newCache(2)
	for _, name := range []string{"a", "b", "a", "c"} {
		c.use(request{name: name})
	}
	for name, want := range map[string]bool{"a": true, "b": false, "c": true} {
		if slot, ok := c.find(request{name: name}); ok != want || slot > 1 {
			t.Errorf("%s: slot %d, %v", name, slot, ok)
		}
	}
}
