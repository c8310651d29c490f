package match

import (
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

// shownEnded is the most ended jobs in a Snapshot.
const shownEnded = 10

// Snapshot describes the table at now.
func (t *Table) Snapshot(now time.Time) status.Snapshot {
	var jobs []status.Job
	t.each(func(j *job) { jobs = append(jobs, j.snapshot(now)) })
	// The totals come second, so that they count every job that the list no longer has.
	s := status.Snapshot{
		Jobs:        jobs,
		JobsStarted: t.started.Load(), JobsFinished: t.finished.Load(), JobsFailed: t.failures.Load(),
		BytesReceived: t.received.Load(), BytesSent: t.sent.Load(), BytesHeld: t.held.Load(),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s.Ended = slices.Clone(t.ended)
	return s
}

// noteEnded records the jobs that have ended since the last tick. The caller holds t.mu.
func (t *Table) noteEnded(now time.Time) {
	for _, j := range t.jobs {
		if !j.gone.Load() || j.noted {
			continue
		}
		j.noted = true
		j.mu.Lock()
		if j.session != nil || j.failure != nil {
			e := status.Ended{Roster: j.federation.Fingerprint, Name: j.name, Created: j.created, At: now}
			if j.failure != nil {
				e.Failure = j.failure.Message
			}
			t.ended = slices.Insert(t.ended[:min(len(t.ended), shownEnded-1)], 0, e)
		}
		j.mu.Unlock()
	}
}

func (j *job) snapshot(now time.Time) status.Job {
	s := status.Job{
		Roster: j.federation.Fingerprint, Name: j.name, Created: j.created, Started: j.session != nil,
		Groups: len(j.groups), BytesHeld: int64(j.held), Parties: make([]status.Party, len(j.parties)),
	}
	for rank, p := range j.parties {
		view := &s.Parties[rank]
		*view = status.Party{
			Name: j.info.Names[rank], Joined: p.incarnation != nil, Connected: p.link != nil, Left: p.left,
			Links: p.links, Delay: p.delay, BytesReceived: p.received, BytesSent: p.sent,
		}
		s.Masked = s.Masked || p.masked
		if view.Connected {
			view.Address = p.link.RemoteAddress()
		}
		if !view.Joined {
			view.Awaited, view.AwaitedFor = true, now.Sub(j.created)
		}
	}
	longest := time.Duration(-1)
	for _, g := range j.groups {
		if len(g.steps) == 0 || g.cause != nil {
			continue
		}
		stalled := g.stalled(now)
		if stalled > longest {
			longest, s.Call = stalled, g.steps[0].first.Call.String()
		}
		for _, rank := range g.missing() {
			view := &s.Parties[rank]
			view.Awaited, view.AwaitedFor, view.Delay = true, max(view.AwaitedFor, stalled), view.Delay+stalled
		}
	}
	return s
}
