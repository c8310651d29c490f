package hub

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options configure a [Hub].
type Options struct {
	// Rosters are the roster files to serve, at least one. All must name this hub's key.
	Rosters []string
	// Key is the hub's private key file.
	Key string
	// Limits bound what parties can make the hub do.
	Limits Limits
	// Logger gets what an operator wants to know; nil discards it.
	Logger hclog.Logger
}

// Limits bound a hub. A zero field takes its value from [DefaultLimits].
type Limits struct {
	Jobs            int           // jobs at once, for each roster
	Groups          int           // groups open at once, in each job
	JobMemory       int           // bytes of payload held for one job
	Memory          int           // bytes of payload held for all jobs
	Unauthenticated int           // connections that have not yet proved a key
	Grace           time.Duration // how long a party may be without a link before its job fails
}

// DefaultLimits returns limits above what real jobs need.
func DefaultLimits() Limits {
	return Limits{Jobs: 64, Groups: 4096, JobMemory: 1 << 30, Memory: 4 << 30, Unauthenticated: 4096, Grace: 5 * time.Minute}
}

// leastMemory holds a few of the largest frames.
const leastMemory = 16 << 20

func (l Limits) complete() (Limits, error) {
	d := DefaultLimits()
	l = Limits{
		cmp.Or(l.Jobs, d.Jobs), cmp.Or(l.Groups, d.Groups), cmp.Or(l.JobMemory, d.JobMemory),
		cmp.Or(l.Memory, d.Memory), cmp.Or(l.Unauthenticated, d.Unauthenticated), cmp.Or(l.Grace, d.Grace),
	}
	if min(l.Jobs, l.Groups, l.Unauthenticated) < 0 || l.Grace < 0 || min(l.JobMemory, l.Memory) < leastMemory {
		return l, fmt.Errorf("the hub's limits must be positive, and those on memory at least %dMiB; correct the --max flags", leastMemory>>20)
	}
	return l, nil
}
