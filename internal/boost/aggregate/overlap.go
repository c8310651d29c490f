package aggregate

import (
	"context"
	"fmt"

	"github.com/fedcomm/fedcomm/communicator"
)

// maxInFlight is how many sums can travel at once. A communicator makes one call at a time, so each takes a group.
const maxInFlight = 8

// InFlight is how many sums [Aggregator.Start] lets travel at once. It is the same at every party.
func (a *Aggregator) InFlight() int {
	if a.comm.Size() == 1 || a.shared != nil {
		return 1
	}
	return maxInFlight
}

// Start begins a sum that travels while the caller computes. In [Aggregator.Together] it is only queued.
func (a *Aggregator) Start(ctx context.Context, what Disclosure, walk func(*Packer)) *Pending {
	if a.InFlight() == 1 {
		return a.Queue(what, walk)
	}
	s := a.pack(what, walk)
	if s.packer == nil {
		return s
	}
	a.traffic[what].Calls++
	a.traffic[what].Bytes += int64(8 * len(s.packer.lanes))
	s.trip, s.done = a.trips+1, make(chan struct{})
	g := groupsOf(ctx, a.comm).next()
	before := g.idle
	g.idle = s.done
	go func() {
		defer close(s.done)
		<-before
		s.err = g.err
		if s.err == nil {
			s.err = communicator.Allreduce(ctx, g.comm, s.packer.lanes, communicator.Sum)
		}
	}()
	return s
}

// groups take turns to carry a communicator's sums. They last as long as it does, since opening them takes round trips.
type groups struct {
	all  [maxInFlight]group
	used int
}

type group struct {
	idle chan struct{} // closed once it is open, and has made the calls so far
	comm *communicator.Comm
	err  error // from opening it
}

type groupsKey struct{ parent *communicator.Comm }

func groupsOf(ctx context.Context, parent *communicator.Comm) *groups {
	if known, ok := parent.Value(groupsKey{parent}).(*groups); ok {
		return known
	}
	ranks := make([]int, parent.Size())
	for i := range ranks {
		ranks[i] = i
	}
	made := new(groups)
	for i := range made.all {
		g, opened := &made.all[i], make(chan struct{})
		g.idle = opened
		go func() {
			defer close(opened)
			g.comm, g.err = parent.Group(ctx, fmt.Sprint("training sums ", i), ranks)
			if g.err == nil {
				g.err = parent.OnClose(g.comm.Close)
			}
		}()
	}
	parent.SetValue(groupsKey{parent}, made)
	return made
}

func (g *groups) next() *group {
	g.used++
	return &g.all[g.used%len(g.all)]
}
