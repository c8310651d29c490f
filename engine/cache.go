package engine

import (
	"container/list"
	"iter"
)

// cache numbers the requests that ran most recently. All ranks make the same
// changes in the same order, so a slot means the same request on each.
type cache struct {
	capacity int
	byName   map[string]*entry
	slots    []*entry // nil where one was evicted
	free     []int
	recent   list.List // of *entry, the least recently used last
}

type entry struct {
	request
	slot  int
	place *list.Element
}

func newCache(capacity int) *cache {
	return &cache{capacity: capacity, byName: map[string]*entry{}}
}

// find returns the slot of a request with this name and shape.
func (c *cache) find(r request) (slot int, ok bool) {
	if e := c.byName[r.name]; e != nil && e.shape == r.shape {
		return e.slot, true
	}
	return 0, false
}

// at returns a slot's request, if it has one.
func (c *cache) at(slot uint64) (request, bool) {
	if slot >= uint64(len(c.slots)) || c.slots[slot] == nil {
		return request{}, false
	}
	return c.slots[slot].request, true
}

// use makes r the most recent request, in place of any other shape under its name.
func (c *cache) use(r request) {
	if e := c.byName[r.name]; e != nil {
		e.shape = r.shape
		c.recent.MoveToFront(e.place)
		return
	}
	if c.capacity <= 0 {
		return
	}
	if len(c.byName) == c.capacity {
		c.evict(c.recent.Back().Value.(*entry).name)
	}
	e := &entry{request: r, slot: len(c.slots)}
	if last := len(c.free) - 1; last >= 0 {
		e.slot, c.free = c.free[last], c.free[:last]
	} else {
		c.slots = append(c.slots, nil)
	}
	c.slots[e.slot], c.byName[r.name], e.place = e, e, c.recent.PushFront(e)
}

func (c *cache) evict(name string) {
	if e := c.byName[name]; e != nil {
		delete(c.byName, name)
		c.recent.Remove(e.place)
		c.slots[e.slot], c.free = nil, append(c.free, e.slot)
	}
}

// marked yields the requests whose bits are set, in the order of their slots.
func (c *cache) marked(bits []byte) iter.Seq[request] {
	return func(yield func(request) bool) {
		for slot, e := range c.slots {
			if bits[slot/8]>>(slot%8)&1 != 0 && e != nil && !yield(e.request) {
				return
			}
		}
	}
}
