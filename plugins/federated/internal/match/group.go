package match

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// group matches its members' pieces into steps, which complete in order.
type group struct {
	job     *job
	id      uint64
	ranks   []int
	members []member
	byRank  map[int]*member

	done     uint64    // steps completed
	advanced time.Time // when the last one was
	steps    []*step   // from step done on
	results  []result  // up to step done, kept until every member has them

	cause *hubwire.Cause // why the group ends, if it does
	last  uint64         // steps to complete first, because some member has their results
	limit uint64         // the first step that can never complete
}

type member struct {
	index, rank int
	sent, have  uint64 // pieces that it has given, and results that it has got
	open, told  bool   // on its present link: it has opened the group; it was told of the end
	quit        bool   // it wants nothing more
}

// result has one frame for all members, or one for each.
type result []hubwire.Frame

func (j *job) open(rank int, f hubwire.Frame) error {
	ranks, err := hubwire.ReadRanks(f.Body.Bytes, len(j.parties))
	if err != nil {
		return err
	}
	g := j.groups[f.Stream]
	switch {
	case !slices.Contains(ranks, rank) || g != nil && !slices.Equal(g.ranks, ranks):
		return errors.New("the wrong members for a group")
	case g == nil && len(j.groups) >= j.table.limits.Groups:
		j.fail(communicator.Errorf(communicator.ErrFailed, rank,
			"%s opened a group past the hub's limit of %d at once; close groups when done with them, or ask the hub's operator to raise --max-groups",
			j.info.Describe(rank), j.table.limits.Groups))
		return nil
	case g == nil:
		g = j.newGroup(f.Stream, ranks)
	}
	m := g.byRank[rank]
	if m.open {
		return errors.New("a second opening of one group")
	}
	m.open, m.have = true, max(m.have, f.Ack)
	g.skipTo(f.Index)
	for _, r := range g.results {
		g.deliver(m, r)
	}
	for _, other := range ranks {
		if j.parties[other].left {
			g.desert(other)
		}
	}
	g.settle()
	return nil
}

// memberCost is about what the hub spends on one member of a group or a step.
const memberCost = 64

func (j *job) newGroup(id uint64, ranks []int) *group {
	g := &group{job: j, id: id, ranks: ranks, members: make([]member, len(ranks)), byRank: map[int]*member{}, limit: math.MaxUint64}
	for i, rank := range ranks {
		g.members[i] = member{index: i, rank: rank}
		g.byRank[rank] = &g.members[i]
	}
	j.groups[id] = g
	g.account(1)
	return g
}

// account counts a window for each member's pieces, and two for the results.
func (g *group) account(sign int) {
	g.job.flows += sign * (len(g.members) + 2)
	g.job.hold(sign * memberCost * len(g.members))
}

// skipTo passes over steps whose results every member has: those of an earlier hub.
func (g *group) skipTo(index uint64) {
	if index <= g.done {
		return
	}
	g.dropResults(g.done)
	n := min(index-g.done, uint64(len(g.steps)))
	for _, s := range g.steps[:n] {
		g.job.hold(-s.held)
	}
	g.steps, g.done = slices.Delete(g.steps, 0, int(n)), index
	for i := range g.members {
		g.members[i].sent = max(g.members[i].sent, index)
	}
}

// add takes a member's next piece.
func (g *group) add(now time.Time, m *member, f hubwire.Frame) error {
	m.have = max(m.have, f.Ack)
	if f.Index < m.sent || f.Index >= g.limit {
		return nil
	}
	if f.Index > m.sent {
		return errors.New("a piece out of turn")
	}
	at := int(f.Index - g.done)
	if at == len(g.steps) {
		s, err := newStep(now, m.index, f)
		if err != nil {
			return err
		}
		g.steps = append(g.steps, s)
	}
	s := g.steps[at]
	if s.first.Call != f.Call {
		g.limit = f.Index
		g.end(f.Index, g.mismatch(s.by, s.first.Claim, m.index, f.Claim))
		return nil
	}
	before := s.held
	err := s.add(m.index, len(g.members), f)
	g.job.hold(s.held - before)
	if err != nil {
		return err
	}
	m.sent++
	if at == 0 {
		g.job.parties[m.rank].delay += g.stalled(now)
	}
	if s.count == len(g.members) {
		return g.complete(now)
	}
	return nil
}

// stalled is how long the oldest step has been waiting for its pieces.
func (g *group) stalled(now time.Time) time.Duration {
	return max(0, min(now.Sub(g.steps[0].started), now.Sub(g.advanced)))
}

func (g *group) mismatch(a int, claimA hubwire.Claim, b int, claimB hubwire.Claim) *hubwire.Cause {
	if a > b {
		a, b, claimA, claimB = b, a, claimB, claimA
	}
	cause := hubwire.CauseOf(g.job.info.Mismatch(g.ranks[a], claimA.Call, g.ranks[b], claimB.Call))
	cause.Witnesses = []hubwire.Witness{
		{Member: a, Call: claimA.Call[:], MAC: claimA.MAC[:]},
		{Member: b, Call: claimB.Call[:], MAC: claimB.MAC[:]},
	}
	return cause
}

// complete turns the oldest step into its result.
func (g *group) complete(now time.Time) error {
	s := g.steps[0]
	r, err := s.finish(len(g.members))
	if err != nil {
		return err
	}
	settled := g.done
	for i := range g.members {
		if m := &g.members[i]; !m.quit {
			settled = min(settled, m.have)
		}
	}
	g.dropResults(settled)
	g.job.hold(-s.held)
	for i := range r {
		r[i].Kind, r[i].Stream, r[i].Index, r[i].Ack, r[i].Credit = hubwire.KindResult, g.id, g.done, settled, g.job.credit()
		g.job.hold(r[i].Size())
	}
	g.steps[0] = nil
	g.steps, g.results, g.done, g.advanced = g.steps[1:], append(g.results, r), g.done+1, now
	for i := range g.members {
		g.deliver(&g.members[i], r)
	}
	g.settle()
	return nil
}

func (g *group) deliver(m *member, r result) {
	if f := r[m.index%len(r)]; m.open && !m.quit && !m.told && f.Index >= m.have {
		g.job.post(m.rank, f.Share())
	}
}

func (g *group) dropResults(below uint64) {
	for len(g.results) > 0 && g.results[0][0].Index < below {
		for _, f := range g.results[0] {
			g.job.hold(-f.Size())
			f.Body.Free()
		}
		g.results[0] = nil
		g.results = g.results[1:]
	}
}

// missing returns the ranks that the oldest step lacks, those without a link first.
func (g *group) missing() (ranks []int) {
	for _, m := range g.members {
		if m.sent <= g.done {
			ranks = append(ranks, m.rank)
		}
	}
	linked := func(rank int) int {
		if g.job.parties[rank].link == nil {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(linked(a), linked(b)) })
	return ranks
}

// quit takes a member's word that it is done with the group, having got have results.
func (g *group) quit(m *member, have uint64, cause *hubwire.Cause) {
	m.quit = true
	g.end(have, cause)
}

// desert ends the group if rank, which has left the job, is a member.
func (g *group) desert(rank int) {
	if m := g.byRank[rank]; m != nil {
		g.quit(m, 0, hubwire.CauseOf(communicator.Errorf(communicator.ErrPeerLeft, rank,
			"%s has left the job; keep it open until the others are done with it", g.job.info.Describe(rank))))
	}
}

func (g *group) end(last uint64, cause *hubwire.Cause) {
	g.cause, g.last = cmp.Or(g.cause, cause), max(g.last, last)
	if g.id == 0 && g.cause.Code != communicator.ErrPeerLeft {
		g.job.broken = g.cause.Err()
	}
	g.settle()
}

// settle tells members of the end once no more results are due, and forgets the
// group when all have answered.
func (g *group) settle() {
	j := g.job
	if g.cause == nil || j.groups[g.id] != g {
		return
	}
	// After a restart, steps up to last are made again, unless a piece has left for good.
	final := g.done >= g.last || slices.ContainsFunc(g.members, func(m member) bool { return j.parties[m.rank].left && m.sent <= g.done })
	var notice hubwire.Frame
	everyone := true
	for i := range g.members {
		m := &g.members[i]
		everyone = everyone && m.quit
		if m.open && !m.quit && !m.told && (final || m.have >= g.last) {
			if notice.Kind == 0 {
				notice = hubwire.Frame{Kind: hubwire.KindEnd, Stream: g.id, Body: hubwire.JSON(g.cause)}
			}
			m.told = true
			j.post(m.rank, notice)
		}
	}
	if !everyone {
		return
	}
	for _, m := range g.members {
		if m.open {
			j.post(m.rank, hubwire.Frame{Kind: hubwire.KindForget, Stream: g.id})
		}
	}
	g.skipTo(g.done + uint64(len(g.steps)) + 1)
	g.account(-1)
	delete(j.groups, g.id)
}
