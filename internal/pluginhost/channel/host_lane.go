package channel

import (
	"context"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
)

// stopLimit is how long a plugin has to let go of a cancelled call.
const stopLimit = 3 * time.Second

// hostLane is the host's end of a lane. The plugin can write anywhere in the
// mapping, so the host keeps its own copy of what it wrote, and reads each of
// the plugin's numbers once and checks it.
type hostLane struct {
	lane
	pool   *shared
	index  int
	offset int64
	number uint32
	home   spin.Home
	held   []uint16 // the slot of chunk j, at j modulo count
	free   []uint16 // last freed on top, since it is still in cache
}

func (l *hostLane) post(r request) {
	l.number++
	l.host.request = r
	l.host.posted.Store(l.number)
	l.signal()
}

func (l *hostLane) finished() bool { return l.plugin.done.Load() == l.number }

// wait returns after the next event, or with an error once the request is over:
// the plugin has died, or ctx has ended and the plugin has let go.
func (l *hostLane) wait(ctx context.Context, seen uint32) error {
	if ctx.Err() != nil {
		return l.stop(ctx)
	}
	l.home.Go()
	if l.poll(seen) {
		return nil
	}
	p := l.pool.plugin
	p.beginWait()
	defer p.endWait()
	defer l.awake()
	select {
	case <-l.wake:
		return nil
	case <-p.process.exited:
		return p.death()
	case <-ctx.Done():
		return nil
	}
}

// stop gives up the request. A plugin that does not let go is killed, since it
// could still write to the caller's buffer.
func (l *hostLane) stop(ctx context.Context) error {
	p := l.pool.plugin
	l.host.stopped.Store(l.number)
	overdue := time.AfterFunc(stopLimit, func() { p.kill("did not let go of a cancelled call") })
	defer overdue.Stop()
	l.ring()
	for seen := l.theirs.events.Load(); !l.finished(); seen = l.theirs.events.Load() {
		if err := l.wait(context.WithoutCancel(ctx), seen); err != nil {
			return err
		}
	}
	return nil
}

func (l *hostLane) await(ctx context.Context) (length int, err error) {
	for seen := l.theirs.events.Load(); !l.finished(); seen = l.theirs.events.Load() {
		if err := l.wait(ctx, seen); err != nil {
			return 0, err
		}
	}
	o := l.plugin.outcome
	switch {
	case o.length < 0 || o.length > communicator.MaxMessage || o.messageLength < 0 || int(o.messageLength) > len(l.message):
		return 0, l.pool.plugin.broken("reported an impossible length")
	case o.failed != 0:
		return 0, l.pool.plugin.failure(&pb.Failure{Code: uint32(o.code), Rank: new(o.rank), Message: string(l.message[:o.messageLength])})
	}
	return int(o.length), nil
}

func (l *hostLane) transfer(ctx context.Context, action pb.TransferRequest_Action, peer int, tag uint64, data, room []byte) (int, error) {
	copy(l.slot(0), data)
	l.post(request{action: int32(action), peer: int32(peer), key: tag, length: int32(len(data)), room: int32(len(room))})
	n, err := l.await(ctx)
	copy(room, l.slot(1)[:n])
	return n, err
}

func (l *hostLane) run(ctx context.Context, g *group, call *communicator.Call, buf *chunk.Slices) error {
	if call.Number == 1 { // the barrier that opens the group has brought the plugin's choice
		l.home = spin.HomeAt(l.plugin.core.Load() - 1)
	}
	r := request{action: actionRun, key: g.id, header: call.Header()}
	for i, n := range call.Counts {
		l.counts[i] = int64(n)
	}
	if region, at, ok := l.pool.locate(buf.Data); ok {
		r.shared, r.region, r.at = 1, region, at
		l.post(r)
		_, err := l.await(ctx)
		return err
	}

	// A failed call leaves slots taken, but no call follows it in this lane.
	total, filled, drained := buf.Len(), 0, 0
	fill := func() {
		top := len(l.free) - 1
		slot := l.free[top]
		l.free, l.held[filled%l.count], l.slots[filled%l.count] = l.free[:top], slot, slot
		copyIn(l.slot(int(slot)), call, g.rank, buf, filled)
		filled++
		l.host.filled.Store(uint64(filled))
	}
	l.plugin.taken.Store(0) // the plugin is idle, so nothing races these two
	l.plugin.released.Store(0)
	fill()
	l.post(r)
	for drained < total {
		seen := l.theirs.events.Load()
		finished, taken, released := l.finished(), l.plugin.taken.Load(), l.plugin.released.Load()
		switch {
		case released > uint64(filled):
			return l.pool.plugin.broken("released a chunk that it was never given")
		case !finished && filled < total && len(l.free) > 0 && uint64(filled) < taken+ahead:
			fill()
			l.signal()
		case uint64(drained) < released:
			slot := l.held[drained%l.count]
			copyOut(l.slot(int(slot)), call, g.rank, buf, drained)
			l.free = append(l.free, slot)
			drained++
		case finished:
			if _, err := l.await(ctx); err != nil {
				return err
			}
			return l.pool.plugin.broken("finished a call without all its results")
		default:
			if err := l.wait(ctx, seen); err != nil {
				return err
			}
		}
	}
	_, err := l.await(ctx)
	return err
}

// copyIn lays chunk j of buf out in slot, copying only its input.
func copyIn(slot []byte, call *communicator.Call, rank int, buf *chunk.Slices, j int) {
	for b := range buf.Blocks() {
		lo, hi := buf.Span(j, b)
		if call.Input(rank, b) {
			copy(slot, buf.Data[lo:hi])
		}
		slot = slot[hi-lo:]
	}
}

// copyOut copies the output of chunk j from slot back to buf.
func copyOut(slot []byte, call *communicator.Call, rank int, buf *chunk.Slices, j int) {
	for b := range buf.Blocks() {
		lo, hi := buf.Span(j, b)
		if call.Output(rank, b) {
			copy(buf.Data[lo:hi], slot)
		}
		slot = slot[hi-lo:]
	}
}
