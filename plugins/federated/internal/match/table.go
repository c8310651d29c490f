// Package match is the hub's state machine: who has joined which job, and which
// pieces make up which result. It has no clock, socket or goroutine. Frames and
// the time come in as arguments, and frames go out to links that never block.
package match

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

// Link is the way to one party. No method waits.
type Link interface {
	Post(hubwire.Frame)
	Backlog() int
	Finish()
	Close()
	RemoteAddress() string
}

// Limits bound what parties can make the hub do.
type Limits struct {
	Jobs      int           // at once, for each roster
	Groups    int           // open at once, in each job
	JobMemory int           // bytes
	Memory    int           // bytes, for all jobs together
	Grace     time.Duration // how long a party may be without a link
}

// remembered is how many ended jobs are kept, so that a party that had no link
// at the time can still learn the cause.
const remembered = 256

// maxJobName is the most bytes in a job's name.
const maxJobName = 200

// Table holds every job of one hub. It is safe for concurrent use.
type Table struct {
	limits Limits
	log    hclog.Logger

	held, running               atomic.Int64
	started, finished, failures atomic.Int64
	received, sent              atomic.Int64

	mu    sync.Mutex // taken before any job's
	jobs  []*job     // oldest first
	ended []status.Ended
}

// New returns an empty table.
func New(limits Limits, log hclog.Logger) *Table { return &Table{limits: limits, log: log} }

func refusal(code communicator.Code, format string, args ...any) *communicator.Error {
	return communicator.Errorf(code, communicator.NoRank, format, args...)
}

var errUnreadable = refusal(communicator.ErrInvalid, "the hub cannot read this party's request to join; use one version of fedcomm everywhere")

// Join seats the party at a place in a roster, or returns why it cannot. The link's
// frames then go to the Seat.
func (t *Table) Join(now time.Time, whole Federation, place int, join hubwire.Join, link Link) (*Seat, *communicator.Error) {
	f, rank, err := whole.narrow(join.Parties, place)
	if err != nil {
		return nil, err
	}
	if err := check(f, rank, join); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	jobs := t.lockJobs(f, join.Job)
	defer unlock(jobs)

	var gathering *job
	for _, j := range jobs {
		if !slices.Equal(j.federation.Names, f.Names) {
			continue
		}
		if bytes.Equal(j.parties[rank].incarnation, join.Incarnation) {
			return j.attach(now, rank, join, link)
		}
		if j.gathering() {
			gathering = j
		}
	}
	if join.Session == nil {
		if err := makeWay(jobs, gathering, f, f.Names[rank]); err != nil {
			return nil, err
		}
		if gathering != nil {
			return gathering.attach(now, rank, join, link)
		}
	}
	if n := t.count(f); n >= t.limits.Jobs {
		return nil, refusal(communicator.ErrFailed, "the hub already runs %d jobs for this roster, which is its limit; wait for one to end, or ask its operator to raise --max-jobs", n)
	}
	j := newJob(now, t, f, join.Job)
	j.mu.Lock()
	defer j.mu.Unlock()
	t.jobs = append(t.jobs, j)
	if join.Session != nil {
		j.restore(now, join, gathering)
	}
	return j.attach(now, rank, join, link)
}

// makeWay settles a new incarnation with the other jobs of its name. Gathering is the one that it would join, if any.
func makeWay(jobs []*job, gathering *job, f Federation, name string) *communicator.Error {
	for _, j := range jobs {
		rank := j.federation.rankOf(name)
		if rank < 0 {
			continue
		}
		if err := j.displace(rank); err != nil {
			return err
		}
	}
	for _, j := range jobs {
		if j == gathering || !j.gathering() {
			continue
		}
		if err := j.checkSelection(f, name); err != nil {
			if gathering != nil {
				gathering.fail(err)
			}
			return err
		}
	}
	return nil
}

func check(f Federation, rank int, join hubwire.Join) *communicator.Error {
	const id = hubwire.IncarnationSize
	if len(join.Job) > maxJobName {
		return refusal(communicator.ErrInvalid, "the job's name has %d bytes; set COMMUNICATOR_JOB to at most %d", len(join.Job), maxJobName)
	}
	if strings.ContainsFunc(join.Job, unicode.IsControl) {
		return refusal(communicator.ErrInvalid, "the job's name has a control character; set COMMUNICATOR_JOB to plain text")
	}
	sound := len(join.Incarnation) == id && !slices.ContainsFunc(join.Left, func(r int) bool { return r < 0 || r >= len(f.Names) || r == rank })
	if join.Session == nil {
		sound = sound && len(join.Left) == 0
	} else {
		sound = sound && len(join.Session) == id*len(f.Names) && bytes.Equal(join.Session[id*rank:][:id], join.Incarnation)
	}
	if !sound {
		return errUnreadable
	}
	return nil
}

// lockJobs returns the jobs of one name, locked. The caller holds t.mu.
func (t *Table) lockJobs(f Federation, name string) (jobs []*job) {
	for _, j := range t.jobs {
		if j.federation.Fingerprint == f.Fingerprint && j.name == name {
			j.mu.Lock()
			jobs = append(jobs, j)
		}
	}
	return jobs
}

func unlock(jobs []*job) {
	for _, j := range jobs {
		j.mu.Unlock()
	}
}

func (t *Table) count(f Federation) (n int) {
	for _, j := range t.jobs {
		if j.federation.Fingerprint == f.Fingerprint && !j.gone.Load() {
			n++
		}
	}
	return n
}

// Report ends the job of a party whose own host says that it has died.
func (t *Table) Report(f Federation, place int, join hubwire.Join) {
	t.mu.Lock()
	defer t.mu.Unlock()
	jobs := t.lockJobs(f, join.Job)
	defer unlock(jobs)
	for _, j := range jobs {
		rank := j.federation.rankOf(f.Names[place])
		if rank < 0 {
			continue
		}
		p := &j.parties[rank]
		if j.session != nil && !p.left && bytes.Equal(p.incarnation, join.Incarnation) {
			j.lose(rank, "its plugin process died")
		}
	}
}

// Retire fails every job of a roster that the hub no longer serves.
func (t *Table) Retire(fingerprint string) {
	t.each(func(j *job) {
		if j.federation.Fingerprint == fingerprint {
			j.fail(refusal(communicator.ErrAborted, "the hub's operator withdrew the roster %s; ask for the current one", fingerprint))
		}
	})
}

// Tick lets time pass. Call it a few times a second.
func (t *Table) Tick(now time.Time) {
	t.each(func(j *job) { j.tick(now) })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteEnded(now)
	excess := len(t.jobs) - int(t.running.Load()) - remembered
	t.jobs = slices.DeleteFunc(t.jobs, func(j *job) bool {
		if excess <= 0 || !j.gone.Load() {
			return false
		}
		excess--
		return true
	})
}

// each visits the jobs that are not over, one at a time and locked.
func (t *Table) each(visit func(*job)) {
	t.mu.Lock()
	jobs := slices.Clone(t.jobs)
	t.mu.Unlock()
	for _, j := range jobs {
		j.mu.Lock()
		if !j.over {
			visit(j)
		}
		j.mu.Unlock()
	}
}

// share is the memory that a job can count on when the hub is full.
func (t *Table) share() int {
	return min(t.limits.JobMemory, t.limits.Memory/int(max(1, t.running.Load())))
}
