package engine

import (
	"reflect"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

func FuzzAReportDecodesToWhatEncodesTheSame(f *testing.F) {
	c := newCache(4)
	known := request{"known", shape{kind: communicator.KindAllgather, element: communicator.Int8, bytes: 6}}
	c.use(known)
	whole := (&report{hasNews, setting{1, 2, 1}, []request{known, {"new", shape{kind: communicator.KindBroadcast, root: -3, bytes: 1 << 40}}}}).encode(nil, c)
	for n := range len(whole) + 1 {
		f.Add(whole[:n])
	}
	f.Add([]byte{0, 0, 0, 0, 2}) // an empty slot
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second report
		if first.decode(b, c) != nil {
			return
		}
		if err := second.decode(first.encode(nil, c), c); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back as %+v, %v", first, second, err)
		}
	})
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
