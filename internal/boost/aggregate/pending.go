package aggregate

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// A Pending is a sum whose values have been packed. Until [Pending.Wait] returns, nothing may
// change the widths that its walk gives. All parties must start and wait for sums in the same order.
type Pending struct {
	agg    *Aggregator
	what   Disclosure
	walk   func(*Packer)
	packer *Packer // nil if there is nothing left to unpack
	trip   int
	done   chan struct{} // nil unless it was started
	err    error
}

func (a *Aggregator) pack(what Disclosure, walk func(*Packer)) *Pending {
	s := &Pending{agg: a, what: what, walk: walk}
	if a.comm.Size() == 1 {
		return s
	}
	p := new(Packer)
	if n := len(a.packers); n > 0 {
		p, a.packers = a.packers[n-1], a.packers[:n-1]
	}
	p.startPacking(a.comm.Size())
	walk(p)
	p.finishPacking()
	if p.overflow {
		s.err = a.Fail(fmt.Errorf("a value is past the bound that earlier sums gave it: %w", ErrFalseSums))
		return s
	}
	s.packer = p
	return s
}

// Queue begins a sum that is sent once it is waited for, in one call with all others that are queued.
func (a *Aggregator) Queue(what Disclosure, walk func(*Packer)) *Pending {
	s := a.pack(what, walk)
	if s.packer != nil {
		a.queued = append(a.queued, s)
	}
	return s
}

func (a *Aggregator) flush(ctx context.Context) {
	batch := a.queued
	a.queued = nil
	all := &request{what: batch[0].what, lanes: batch[0].packer.lanes}
	for _, s := range batch[1:] {
		all.lanes = append(all.lanes, s.packer.lanes...)
	}
	err := a.submit(ctx, all)
	rest := all.lanes
	for _, s := range batch {
		rest = rest[copy(s.packer.lanes, rest):]
		s.err = err
	}
}

// Wait replaces each value that the walk visits by its total, once. A nil sum has none.
func (s *Pending) Wait(ctx context.Context) error {
	switch {
	case s == nil:
		return context.Cause(ctx)
	case s.done != nil:
		s.arrive()
	case slices.Contains(s.agg.queued, s):
		s.agg.flush(ctx)
	}
	if s.err != nil {
		return s.err
	}
	if s.packer == nil {
		return context.Cause(ctx)
	}
	s.packer.startUnpacking()
	s.walk(s.packer)
	s.agg.packers = append(s.agg.packers, s.packer)
	s.packer = nil
	return nil
}

func (s *Pending) arrive() {
	a := s.agg
	defer a.waitedSince(time.Now())
	<-s.done // the call obeys the context that it was started with
	if s.trip > a.trips {
		a.trips = s.trip
		a.traffic[s.what].Trips++
	}
}
