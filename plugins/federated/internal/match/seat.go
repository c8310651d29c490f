package match

import (
	"errors"
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// Seat is one link's place in a job. It falls silent once the party has a newer link.
type Seat struct {
	job  *job
	rank int
	link Link
}

// Receive takes a frame from the party, and its reference.
func (s *Seat) Receive(now time.Time, f hubwire.Frame) {
	defer f.Body.Free()
	j := s.job
	j.mu.Lock()
	defer j.mu.Unlock()
	p := &j.parties[s.rank]
	if p.link != s.link {
		return
	}
	p.received += int64(len(f.Body.Bytes))
	j.table.received.Add(int64(len(f.Body.Bytes)))
	if err := j.receive(now, s.rank, f); err != nil {
		j.fail(communicator.Errorf(communicator.ErrFailed, s.rank, "%s sent the hub %v; use one version of fedcomm everywhere", j.info.Describe(s.rank), err))
	}
	t := j.table
	if j.held > t.limits.JobMemory || j.held > t.share() && t.held.Load() > int64(t.limits.Memory) {
		j.fail(communicator.Errorf(communicator.ErrFailed, s.rank,
			"%s took the job past the %d MiB of memory that the hub allows it; use fewer groups at once, or ask the hub's operator to raise --max-job-memory and --max-memory",
			j.info.Describe(s.rank), t.share()>>20))
	}
}

// Drop says that the link has ended.
func (s *Seat) Drop(now time.Time) {
	j := s.job
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.parties[s.rank].link == s.link {
		j.detach(now, s.rank)
	}
}

// receive acts on f. Whatever keeps f's body shares it.
func (j *job) receive(now time.Time, rank int, f hubwire.Frame) error {
	g := j.groups[f.Stream]
	switch f.Kind {
	case hubwire.KindFail:
		j.fail(hubwire.ReadCause(f.Body.Bytes, len(j.parties)).Err())
		return nil
	case hubwire.KindAsk:
		var missing []int
		if j.session == nil {
			missing = j.absent()
		} else if g != nil {
			missing = g.missing()
		}
		j.post(rank, hubwire.Frame{Kind: hubwire.KindWaiting, Stream: f.Stream, Body: hubwire.Ranks(missing)})
		return nil
	default:
	}
	if j.session == nil {
		return errors.New("data before the job had started")
	}
	switch f.Kind {
	case hubwire.KindOpen:
		return j.open(rank, f)
	case hubwire.KindPiece, hubwire.KindEnd:
		if g == nil {
			return nil // it was forgotten while this party was sending things again
		}
		if g.byRank[rank] == nil || !g.byRank[rank].open {
			return errors.New("data for a group that it had not opened")
		}
		if f.Kind == hubwire.KindPiece {
			return g.add(now, g.byRank[rank], f)
		}
		g.quit(g.byRank[rank], f.Index, hubwire.ReadCause(f.Body.Bytes, len(j.parties)))
		return nil
	case hubwire.KindMessage, hubwire.KindAck:
		if f.Peer >= len(j.parties) || f.Peer == rank {
			return fmt.Errorf("a message for rank %d", f.Peer)
		}
		if f.Kind == hubwire.KindMessage {
			return j.forward(rank, f)
		}
		j.acknowledge(rank, f)
		return nil
	case hubwire.KindLeft:
		j.leave(rank)
		return nil
	default:
		return fmt.Errorf("a frame of kind %d", f.Kind)
	}
}
