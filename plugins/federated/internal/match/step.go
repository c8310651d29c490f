package match

import (
	"errors"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// step collects one piece from each member of a group.
type step struct {
	first   hubwire.Frame // the head of the first piece to arrive
	by      int           // its sender
	length  int           // and its length
	started time.Time
	kernel  func(dst, a, b []byte)

	count   int
	total   int // bytes in all pieces
	held    int
	tag     hubwire.Tag
	sum     hubwire.Buffer // the reduction of the folded pieces
	folded  int
	waiting []*hubwire.Buffer // pieces not folded, by member
}

func newStep(now time.Time, by int, f hubwire.Frame) (*step, error) {
	s := &step{first: f, by: by, length: len(f.Body.Bytes), started: now}
	s.first.Body = hubwire.Buffer{}
	switch f.Method {
	case hubwire.Reduce:
		s.kernel = f.Operator.Kernel(f.Type)
		if s.kernel == nil || s.length%f.Type.Size() != 0 {
			return nil, errors.New("a reduction that does not exist")
		}
	case hubwire.Gather, hubwire.Route:
	default:
		return nil, errors.New("a piece with an unknown method")
	}
	return s, nil
}

func (s *step) add(member, size int, f hubwire.Frame) error {
	n := len(f.Body.Bytes)
	switch {
	case f.Method != s.first.Method || f.Type != s.first.Type || f.Operator != s.first.Operator || f.Method == hubwire.Reduce && n != s.length:
		return errors.New("a piece that does not fit the others'")
	case f.Method == hubwire.Gather && s.total+n > hubwire.MaxBody:
		return errors.New("a piece that makes a result too large")
	case f.Method == hubwire.Route:
		if err := hubwire.EachParcel(f.Body.Bytes, size, func(int, []byte) {}); err != nil {
			return err
		}
	}
	s.count, s.total, s.tag, s.held = s.count+1, s.total+n, s.tag.Add(f.Tag), s.held+f.Size()
	body := f.Share().Body
	// Integers can be folded as they come. Floats wait their turn, so that every run rounds alike.
	if f.Method != hubwire.Reduce || f.Type > communicator.Uint64 && member != s.folded {
		if s.waiting == nil {
			s.waiting = make([]*hubwire.Buffer, size)
			s.held += memberCost * size
		}
		s.waiting[member] = new(body)
		return nil
	}
	s.fold(body)
	for s.folded < len(s.waiting) && s.waiting[s.folded] != nil {
		s.fold(*s.waiting[s.folded])
	}
	return nil
}

func (s *step) fold(body hubwire.Buffer) {
	s.folded++
	if s.folded == 1 {
		s.sum = body
		return
	}
	s.kernel(s.sum.Bytes, s.sum.Bytes, body.Bytes)
	s.held -= hubwire.Cost(s.length)
	body.Free()
}

// finish combines the pieces, once all are there.
func (s *step) finish(size int) (result, error) {
	if s.first.Method == hubwire.Reduce {
		return result{{Tag: s.tag, Body: s.sum}}, nil
	}
	parts := make([][]byte, size)
	for member, body := range s.waiting {
		parts[member] = body.Bytes
		defer body.Free()
	}
	if s.first.Method == hubwire.Gather {
		return result{{Body: hubwire.Concat(parts...)}}, nil
	}
	r := make(result, size)
	for from, part := range parts {
		_ = hubwire.EachParcel(part, size, func(to int, content []byte) { // checked on arrival
			r[to].Body.Bytes = hubwire.AppendParcel(r[to].Body.Bytes, from, content)
		})
	}
	for _, f := range r {
		if len(f.Body.Bytes) > hubwire.MaxBody {
			return nil, errors.New("a piece that makes a result too large")
		}
	}
	return r, nil
}
