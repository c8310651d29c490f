package match

import (
	"slices"
	"time"
)

// Snapshot is the state of a hub at one moment. The totals count from its start.
type Snapshot struct {
	Jobs                                  []Job // gathering or running, oldest first
	JobsStarted, JobsFinished, JobsFailed int64
	// BytesReceived and BytesSent count the bodies of frames.
	BytesReceived, BytesSent int64
	BytesHeld                int64

	Ended   []Ended      // the latest jobs that ran or failed, newest first
	Rosters []Federation // those in force
}

// Ended is a job that is over.
type Ended struct {
	Roster, Name string
	Created, At  time.Time
	Failure      string // empty if it finished
}

// shownEnded is the most ended jobs in a Snapshot.
const shownEnded = 10

// Job is one job in a [Snapshot].
type Job struct {
	Roster  string // the fingerprint
	Name    string // as the parties set it: any text
	Created time.Time
	Started bool // false while it waits for parties to join
	Masked  bool
	Groups  int
	// Call is the oldest call that waits for a party, such as
	// "call 7 (allreduce sum of 1024 int64)", or empty if none does.
	Call      string
	BytesHeld int64
	Parties   []Party // in rank order
}

// Party is one party of a [Job].
type Party struct {
	Name      string
	Joined    bool
	Connected bool
	Left      bool
	Address   string // while it is connected
	Links     int    // how many it has made; more than 1 means that it came back
	// Awaited says that others are waiting for it now, to join or in a call, and
	// AwaitedFor since how long.
	Awaited    bool
	AwaitedFor time.Duration
	// Delay is how long it has kept others waiting in calls, in all.
	Delay                    time.Duration
	BytesReceived, BytesSent int64 // from it, and to it
}

// Snapshot describes the table at now.
func (t *Table) Snapshot(now time.Time) Snapshot {
	s := Snapshot{
		JobsStarted: t.started.Load(), JobsFinished: t.finished.Load(), JobsFailed: t.failures.Load(),
		BytesReceived: t.received.Load(), BytesSent: t.sent.Load(), BytesHeld: t.held.Load(),
	}
	t.each(func(j *job) { s.Jobs = append(s.Jobs, j.snapshot(now)) })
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
			e := Ended{Roster: j.federation.Fingerprint, Name: j.name, Created: j.created, At: now}
			if j.failure != nil {
				e.Failure = j.failure.Message
			}
			t.ended = slices.Insert(t.ended[:min(len(t.ended), shownEnded-1)], 0, e)
		}
		j.mu.Unlock()
	}
}

func (j *job) snapshot(now time.Time) Job {
	s := Job{
		Roster: j.federation.Fingerprint, Name: j.name, Created: j.created, Started: j.session != nil,
		Groups: len(j.groups), BytesHeld: int64(j.held), Parties: make([]Party, len(j.parties)),
	}
	for rank, p := range j.parties {
		view := &s.Parties[rank]
		*view = Party{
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
