package aggregate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

var errOutOfStep = errors.New("the parties' models are out of step; train the same models, in the same order, at every party")

// Together calls train n times at once, each with an aggregator of its own, and lets
// them share each round trip. It returns when all have.
//
// It works in steps. A step waits until every model has made a request or returned,
// and then sends the requests in the models' order: all sums in one call, and all
// announcements in another. Each model makes the same requests at every party, so
// the steps are the same too, however the goroutines are scheduled.
func (a *Aggregator) Together(ctx context.Context, n int, train func(i int, a *Aggregator) error) error {
	requests, errs := make([]chan *request, n), make([]error, n)
	for i := range requests {
		requests[i] = make(chan *request)
		go func() {
			defer close(requests[i])
			errs[i] = train(i, &Aggregator{comm: a.comm, shared: requests[i]})
		}()
	}
	for {
		var sums, announcements []*request
		var layout []byte
		for i := range requests {
			r, running := <-requests[i]
			if !running {
				continue
			}
			layout = fmt.Appendln(layout, i, r.what, len(r.lanes))
			if r.what == Names {
				announcements = append(announcements, r)
			} else {
				sums = append(sums, r)
			}
		}
		if layout == nil {
			return errors.Join(errs...)
		}
		answer(sums, a.sumAll(ctx, sums, layout))
		answer(announcements, a.announceAll(ctx, announcements))
	}
}

func answer(batch []*request, err error) {
	for _, r := range batch {
		r.done <- err
	}
}

// sumAll adds a checksum of the step's layout, since two that differ can have one length.
func (a *Aggregator) sumAll(ctx context.Context, batch []*request, layout []byte) error {
	if len(batch) == 0 {
		return nil
	}
	checksum := uint64(crc32.ChecksumIEEE(layout))
	all := &request{what: batch[0].what, lanes: []uint64{checksum}}
	for _, r := range batch {
		all.lanes = append(all.lanes, r.lanes...)
		// The call counts under the first request's disclosure, and the bytes under their own.
		a.traffic[all.what].Bytes -= int64(8 * len(r.lanes))
		a.traffic[r.what].Bytes += int64(8 * len(r.lanes))
	}
	if err := a.submit(ctx, all); err != nil {
		return err
	}
	if all.lanes[0] != checksum*uint64(a.comm.Size()) {
		return a.Fail(errOutOfStep)
	}
	rest := all.lanes[1:]
	for _, r := range batch {
		rest = rest[copy(r.lanes, rest):]
	}
	return nil
}

func (a *Aggregator) announceAll(ctx context.Context, batch []*request) error {
	if len(batch) == 0 {
		return nil
	}
	var mine []json.RawMessage
	for _, r := range batch {
		mine = append(mine, r.text)
	}
	all, err := Announce(ctx, a, mine)
	if err != nil {
		return err
	}
	for _, theirs := range all {
		if len(theirs) != len(batch) {
			return errOutOfStep
		}
		for i, r := range batch {
			r.texts = append(r.texts, theirs[i])
		}
	}
	return nil
}
