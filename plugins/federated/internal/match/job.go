package match

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// job is one run of a federation's parties. It gathers them, starts when all are
// there, and is over when all have left or it has failed.
type job struct {
	table      *Table
	federation Federation
	info       communicator.Info // for naming ranks
	name       string
	created    time.Time
	log        hclog.Logger
	gone       atomic.Bool // over, for readers without the lock
	noted      bool        // in the table's list of ended jobs; under its lock

	mu        sync.Mutex
	session   []byte // every party's incarnation; nil while gathering
	parties   []party
	groups    map[uint64]*group
	flows     int // how many windows the credits are shared among
	held      int
	announced announcement
	over      bool
	failure   *communicator.Error
	broken    *communicator.Error // why a call of the whole world failed; the parties still leave in order
}

type party struct {
	incarnation []byte
	masked      bool
	left        bool

	link      Link
	awaySince time.Time // while there is no link

	to, from map[int]*pair

	links          int
	received, sent int64
	delay          time.Duration
}

func newJob(now time.Time, t *Table, f Federation, name string) *job {
	t.running.Add(1)
	return &job{
		table: t, federation: f, info: communicator.Info{Names: f.Names}, name: name, created: now,
		log:     t.log.With("roster", f.Fingerprint[:min(len(f.Fingerprint), 9)], "job", hclog.Quote(name)),
		parties: make([]party, len(f.Names)), groups: map[uint64]*group{},
	}
}

// displace makes way for a new incarnation of rank.
func (j *job) displace(rank int) *communicator.Error {
	switch p := &j.parties[rank]; {
	case j.over || p.left:
	case p.link != nil:
		return communicator.Errorf(communicator.ErrInvalid, rank,
			"%s has already joined this job, from %s; stop the other process, check that no two parties share a key, or set COMMUNICATOR_JOB to run a second job",
			j.info.Describe(rank), p.link.RemoteAddress())
	case j.session != nil:
		j.lose(rank, "it has been started again")
	}
	return nil
}

// restore takes up a job that started on an earlier run of the hub.
func (j *job) restore(now time.Time, join hubwire.Join, gathering *job) {
	j.session = join.Session
	j.table.started.Add(1)
	j.log.Info("resuming a job that started before this hub did")
	for rank := range j.parties {
		j.parties[rank] = party{
			incarnation: join.Session[rank*hubwire.IncarnationSize:][:hubwire.IncarnationSize],
			masked:      join.Masked, awaySince: now,
		}
	}
	for rank := 0; gathering != nil && rank < len(j.parties); rank++ {
		switch waiting := gathering.parties[rank]; {
		case waiting.link == nil:
		case bytes.Equal(waiting.incarnation, j.parties[rank].incarnation):
			// It missed the start. It dials again, and then finds this job.
			waiting.link.Close()
			gathering.detach(now, rank)
		case !slices.Contains(join.Left, rank):
			j.lose(rank, "it has been started again")
		}
	}
}

// attach gives rank a link, in place of any that it had, and brings it up to date.
func (j *job) attach(now time.Time, rank int, join hubwire.Join, link Link) (*Seat, *communicator.Error) {
	p := &j.parties[rank]
	if j.failure != nil {
		return nil, j.failure
	}
	if p.left {
		return nil, refusal(communicator.ErrClosed, "this party has already left the job")
	}
	if p.link != nil {
		p.link.Close()
	}
	for _, other := range join.Left {
		j.leave(other)
	}
	p.incarnation, p.masked, p.link = join.Incarnation, join.Masked, link
	p.links++
	if j.session == nil {
		j.log.Info("party joined", "party", j.info.Names[rank], "from", link.RemoteAddress())
	} else {
		j.log.Info("party is back", "party", j.info.Names[rank], "from", link.RemoteAddress())
	}

	welcome := hubwire.Welcome{Grace: j.table.limits.Grace, Pieces: map[uint64]uint64{}, Messages: map[int]uint64{}}
	for id, g := range j.groups {
		if m := g.byRank[rank]; m != nil {
			m.open, m.told, welcome.Pieces[id] = false, false, m.sent
		}
	}
	for peer, route := range p.to {
		welcome.Messages[peer] = route.next
	}
	j.post(rank, hubwire.Frame{Kind: hubwire.KindWelcome, Body: hubwire.JSON(welcome)})

	if j.session == nil {
		j.start()
	} else {
		j.post(rank, hubwire.Frame{Kind: hubwire.KindStart, Body: hubwire.Buffer{Bytes: j.session}})
		j.replayMessages(rank)
		for _, other := range j.ranks(func(p *party) bool { return p.left }) {
			j.post(rank, hubwire.Frame{Kind: hubwire.KindLeft, Peer: other})
		}
	}
	return &Seat{j, rank, link}, nil
}

func (j *job) ranks(where func(*party) bool) (ranks []int) {
	for rank := range j.parties {
		if where(&j.parties[rank]) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (j *job) gathering() bool { return !j.over && j.session == nil }

func (j *job) absent() []int { return j.ranks(func(p *party) bool { return p.link == nil }) }

// start begins the job if everyone is there.
func (j *job) start() {
	if len(j.absent()) > 0 {
		return
	}
	on, off := j.ranks(func(p *party) bool { return p.masked }), j.ranks(func(p *party) bool { return !p.masked })
	if len(on) > 0 && len(off) > 0 {
		j.fail(communicator.Errorf(communicator.ErrMismatch, off[0],
			"secure aggregation is off at %s, but on at %s; every party must give COMMUNICATOR_SECURE_AGGREGATION the same value",
			j.info.DescribeAll(off), j.info.DescribeAll(on)))
		return
	}
	for rank := range j.parties {
		j.session = append(j.session, j.parties[rank].incarnation...)
	}
	j.table.started.Add(1)
	j.log.Info("job started", "parties", len(j.parties), "secure_aggregation", len(on) > 0)
	for rank := range j.parties {
		j.post(rank, hubwire.Frame{Kind: hubwire.KindStart, Body: hubwire.Buffer{Bytes: j.session}})
	}
}

// post sends f to rank if it has a link. What it misses is sent again when it returns.
func (j *job) post(rank int, f hubwire.Frame) {
	p := &j.parties[rank]
	if p.link == nil {
		f.Body.Free()
		return
	}
	p.sent += int64(len(f.Body.Bytes))
	j.table.sent.Add(int64(len(f.Body.Bytes)))
	// Results and messages count as held until they have arrived. A longer queue
	// is of answers to a party that does not read them.
	p.link.Post(f)
	if p.link.Backlog() > j.held+2*hubwire.MaxWindow {
		p.link.Close()
	}
}

// leave notes that rank is done with the job.
func (j *job) leave(rank int) {
	p := &j.parties[rank]
	if p.left {
		return
	}
	p.left = true
	for _, g := range j.groups {
		g.desert(rank)
	}
	for _, route := range p.from {
		j.discard(route, route.next)
	}
	// Its own copy is its receipt.
	for other := range j.parties {
		j.post(other, hubwire.Frame{Kind: hubwire.KindLeft, Peer: rank})
	}
	if p.link != nil {
		p.link.Finish()
		p.link = nil
	}
	switch {
	case slices.ContainsFunc(j.parties, func(p party) bool { return !p.left }):
	case j.broken != nil:
		j.fail(j.broken)
	default:
		j.table.finished.Add(1)
		j.log.Info("job finished")
		j.end()
	}
}

func (j *job) lose(rank int, why string) {
	j.fail(communicator.Errorf(communicator.ErrPeerLost, rank, "%s was lost: %s; see why in its log, then start the job again at every party", j.info.Describe(rank), why))
}

// fail ends the job for everyone, unless it is over.
func (j *job) fail(cause *communicator.Error) {
	if j.over {
		return
	}
	j.failure = cause
	j.table.failures.Add(1)
	j.log.Error("job failed", "cause", cause.Message)
	notice := hubwire.Failure(cause)
	for rank := range j.parties {
		if p := &j.parties[rank]; p.link != nil {
			j.post(rank, notice)
			p.link.Finish()
			p.link = nil
		}
	}
	j.end()
}

// end leaves the job's memory to the garbage collector.
func (j *job) end() {
	j.over, j.groups = true, nil
	for rank := range j.parties {
		j.parties[rank].to, j.parties[rank].from = nil, nil
	}
	j.hold(-j.held)
	j.table.running.Add(-1)
	j.gone.Store(true)
}

func (j *job) hold(bytes int) {
	j.held += bytes
	j.table.held.Add(int64(bytes))
}

// credit is each window's part of half the job's memory. The other half covers
// windows that were granted when there were fewer.
func (j *job) credit() int { return min(hubwire.MaxWindow, j.table.share()/2/max(1, j.flows)) }
