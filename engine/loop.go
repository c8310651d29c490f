package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/liveness"
	"github.com/fedcomm/fedcomm/internal/collective/timeline"
)

// loop is the background goroutine, and all that only it touches.
//
// Nothing can run until every rank has started it, so in a busy job each rank comes
// to a cycle by itself, and no one rings. A rank rings only if it has waited a while
// in a cycle, or has a reason that the others cannot know. After a cycle in which
// no rank had news, another would find the same, so all doze until one has.
type loop struct {
	*Engine
	negotiator *negotiator
	fuser      fuser
	tuner      *tuner // measures on rank 0 only
	track      *timeline.Track
	log        hclog.Logger

	timeout, warnEvery, ringAfter time.Duration

	pending  []*Handle // reported and not yet run, oldest first
	requests []request
	joined   bool      // the others know of this rank's join
	active   time.Time // of the last cycle in which a rank had news
	ending   bool      // a rank is closing, and the next cycle is the last
	dozing   bool
	peaks    [4]int // of the latest cycles
	warned   time.Time
	timer    *time.Timer
	ringer   *time.Timer
}

func newLoop(e *Engine, o Options, roundTrip time.Duration) *loop {
	comm := e.control.Options()
	l := &loop{
		Engine: e, negotiator: newNegotiator(e, o.CacheSize), tuner: newTuner(o, roundTrip),
		track: e.trace.Track("engine cycles"), log: comm.Logger,
		timeout: comm.Timeout, warnEvery: liveness.WarnEvery(comm.Timeout), ringAfter: min(comm.Timeout/20, time.Second),
		timer: time.NewTimer(time.Hour), ringer: time.AfterFunc(time.Hour, e.bell.hurry),
	}
	l.ringer.Stop()
	l.fuser = fuser{e: e, track: l.track}
	l.tuner.apply(l.tuner.proposal(), &e.stats)
	return l
}

func (l *loop) run() {
	var failure, agreedEnd error
	for failure == nil && agreedEnd == nil {
		var a agreement
		a, failure = l.cycle(l.await())
		if failure == nil && a.reports != nil {
			agreedEnd = l.conclude(a)
		}
	}
	l.timer.Stop()
	l.stop(cmp.Or(failure, agreedEnd))
	l.bell.close(failure != nil)
	l.closeErr = errors.Join(l.fuser.close(), l.closeGroups())
	close(l.stopped)
}

// await returns once this rank should enter a cycle. It says since when it has had work.
func (l *loop) await() (since time.Time) {
	for {
		l.mu.Lock()
		work := len(l.queue) > 0 || !l.dozing && (len(l.pending) > 0 || l.joined)
		gathered, cycleTime := l.joined || l.expected > 0 && len(l.names) >= l.expected, l.stats.CycleTime
		pressing := l.closing || l.ending || l.join != nil && !l.joined
		l.mu.Unlock()

		now := time.Now()
		if work && since.IsZero() {
			since = now
		}
		due := l.stallDue()
		if end := since.Add(cycleTime); work && (due.IsZero() || end.Before(due)) {
			due = end
		}
		if pressing || l.bell.calls() || work && gathered || !due.IsZero() && !now.Before(due) {
			if !work {
				return now
			}
			return since
		}
		if !due.IsZero() {
			l.timer.Reset(due.Sub(now))
		} else {
			l.timer.Stop()
		}
		select {
		case <-l.wake:
		case <-l.timer.C:
		}
	}
}

// waitingSince is when the oldest wait began, or zero. A join may rightly last as
// long as the others have work, so only the time in which they start nothing counts.
func (l *loop) waitingSince() time.Time {
	if len(l.pending) > 0 {
		return l.pending[0].since
	}
	if l.joined {
		return l.active
	}
	return time.Time{}
}

// stallDue is when that wait next needs a warning or its timeout, or zero.
func (l *loop) stallDue() time.Time {
	since := l.waitingSince()
	if since.IsZero() {
		return since
	}
	return since.Add(min(max(l.warned.Sub(since), 0)+l.warnEvery, l.timeout))
}

// cycle negotiates and runs what is ready. An error ends the engine.
func (l *loop) cycle(since time.Time) (agreement, error) {
	mine := l.report()
	l.track.Cycle(timeline.Arg{Name: "waiting", Value: len(mine.requests)})
	l.track.Begin("negotiate")
	a, err := l.negotiate(mine)
	l.track.End(err)
	if err != nil {
		return a, err
	}
	threshold, err := l.accept(a)
	if err != nil {
		return a, err
	}
	bytes, err := l.fuser.run(a.operations, threshold)
	clear(a.operations)
	if err != nil {
		return a, err
	}
	if bytes > 0 && l.control.Rank() == 0 {
		l.tuner.observe(bytes, time.Since(since))
	}
	l.learnPeak()
	return a, nil
}

// report takes over the queue, and describes all that this rank has waiting.
func (l *loop) report() report {
	r, now := report{setting: l.tuner.proposal()}, time.Now()
	l.mu.Lock()
	if len(l.queue) > 0 || l.join != nil && !l.joined {
		r.flags, l.active = r.flags|hasNews, now
	}
	for _, h := range l.queue {
		h.since, l.pending = now, append(l.pending, h)
	}
	clear(l.queue)
	l.queue = l.queue[:0]
	l.joined = l.join != nil
	if l.joined {
		r.flags |= hasJoined
	}
	if l.closing {
		r.flags |= isClosing
	}
	l.mu.Unlock()

	if due := l.stallDue(); !due.IsZero() && !now.Before(due) {
		r.flags, l.warned = r.flags|isStalled, now
		if now.Sub(l.waitingSince()) >= l.timeout {
			r.flags |= isOverdue
		}
	}
	l.requests = l.requests[:0]
	for _, h := range l.pending {
		l.requests = append(l.requests, h.request)
	}
	r.requests = l.requests
	return r
}

func (l *loop) negotiate(mine report) (agreement, error) {
	l.bell.enter()
	if l.bell.calls() || l.dozing || mine.flags&(isClosing|isStalled) != 0 {
		l.bell.hurry()
	} else {
		l.ringer.Reset(l.ringAfter)
		defer l.ringer.Stop()
	}
	return l.negotiator.negotiate(mine)
}

// accept gives the agreed operations their handles, and returns the fusion threshold.
func (l *loop) accept(a agreement) (threshold int, err error) {
	l.dozing = a.flags&hasNews == 0
	if !l.dozing {
		l.active = time.Now()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.tuner.apply(a.setting, &l.stats) {
		return 0, l.malformed(0)
	}
	l.stats.Cycles++
	if a.reports == nil {
		l.stats.CachedCycles++
	}
	for i, op := range a.operations {
		if h := l.names[op.name]; h != nil && !h.since.IsZero() {
			h.waiting.End(nil)
			a.operations[i].handle, h.taken, h.waiting = h, true, nil
		} else if !l.joined {
			return 0, communicator.Errorf(communicator.ErrFailed, communicator.NoRank, "the ranks agreed on %q, which this one has not started; run one version of fedcomm on all ranks", op.name)
		}
	}
	l.pending = slices.DeleteFunc(l.pending, func(h *Handle) bool { return h.taken })
	return l.stats.FusionThreshold, nil
}

// learnPeak expects as many operations as were outstanding at once of late. Callers
// that a cycle has just served thus catch up with those that it missed.
func (l *loop) learnPeak() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.peaks[l.stats.Cycles%len(l.peaks)], l.peak = l.peak, len(l.names)
	l.expected = slices.Max(l.peaks[:])
}

// conclude acts on the ranks' states, after the ready operations have run.
func (l *loop) conclude(a agreement) error {
	if !slices.ContainsFunc(a.reports, func(r report) bool { return r.flags&hasJoined == 0 }) {
		l.mu.Lock()
		join := l.join
		l.join, l.joined = nil, false
		l.mu.Unlock()
		join.finish(nil)
	}
	// The others may have reported before Close was called, and started more since.
	if a.flags&isClosing != 0 && !l.ending {
		l.ending = true
		return nil
	}
	if a.reports[l.control.Rank()].flags&isClosing != 0 {
		return errClosed
	}
	for rank, r := range a.reports {
		if r.flags&isClosing != 0 {
			return l.blame(communicator.ErrPeerLeft, rank, "%s has closed its engine; a rank with nothing more to start should join, and wait for that, before it closes", l.data.Describe(rank))
		}
		if r.flags&isOverdue != 0 && len(r.requests) == 0 {
			if text, late := l.unjoined(a.reports); late >= 0 {
				return l.blame(communicator.ErrTimeout, late, "the join of %s timed out: %s; join on every rank, or raise COMMUNICATOR_TIMEOUT if it is only slow", l.data.Describe(rank), text)
			}
		}
		// A late rank's operation would pair with a retry, so a timeout ends the whole engine.
		if r.flags&isOverdue != 0 && len(r.requests) > 0 {
			if text, late := l.lacking(a.reports, []string{r.requests[0].name}); late >= 0 {
				return l.blame(communicator.ErrTimeout, late, "the engine of %s timed out: %s; start the same names on every rank, or raise COMMUNICATOR_TIMEOUT if it is only slow", l.data.Describe(rank), text)
			}
		}
	}
	if a.reports[l.control.Rank()].flags&isStalled != 0 {
		l.warn(a.reports)
	}
	return nil
}

func (l *loop) warn(reports []report) {
	var names []string
	for _, h := range l.pending {
		if time.Since(h.since) >= l.warnEvery {
			names = append(names, h.name)
		}
	}
	text, late := l.lacking(reports, names)
	if len(l.pending) == 0 && l.joined {
		text, late = l.unjoined(reports)
	}
	if late >= 0 {
		l.log.Warn("the engine is still waiting: "+text, "waited", time.Since(l.waitingSince()).Round(100*time.Millisecond), "limit", l.timeout)
	}
}
