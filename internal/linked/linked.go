// Package linked lists the backends that are linked into this program.
package linked

import (
	"context"
	"maps"
	"sync"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/channel"
)

// Constructor is a plugins.Constructor.
type Constructor = func(context.Context, channel.Config) (communicator.Backend, error)

var (
	mu       sync.Mutex
	backends = map[string]Constructor{}
)

// Add lists a backend, and reports whether its name was free.
func Add(name string, construct Constructor) bool {
	mu.Lock()
	defer mu.Unlock()
	if backends[name] != nil {
		return false
	}
	backends[name] = construct
	return true
}

// All returns the backends by name.
func All() map[string]Constructor {
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(backends)
}

// CheckTCP is doctor's check of a cluster. Package tcp sets it, to keep it out of its public names.
var CheckTCP func(context.Context, channel.Config) (string, error)
