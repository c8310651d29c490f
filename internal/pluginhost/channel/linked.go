package channel

import (
	"maps"
	"sync"
)

// linked holds the backends that are linked into this program.
var linked = struct {
	sync.Mutex
	byName map[string]Constructor
}{byName: map[string]Constructor{}}

// Link lists a backend of this program, and reports whether its name was free.
func Link(name string, construct Constructor) bool {
	linked.Lock()
	defer linked.Unlock()
	if linked.byName[name] != nil {
		return false
	}
	linked.byName[name] = construct
	return true
}

// Linked returns this program's backends by name.
func Linked() map[string]Constructor {
	linked.Lock()
	defer linked.Unlock()
	return maps.Clone(linked.byName)
}
