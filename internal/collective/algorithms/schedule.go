package algorithms

import (
	"math/bits"
	"slices"

	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// Kind is a collective operation, numbered as in package communicator.
type Kind uint8

// The collective operations.
const (
	Barrier Kind = iota + 1
	Allreduce
	Broadcast
	ReduceScatter
	Allgather
	Allgatherv
)

// Call is one collective.
type Call struct {
	Header  Header
	Kind    Kind
	Root    int
	Element int         // bytes in one element
	Combine reduce.Func // nil unless the call reduces
}

// Chunks serves a call's buffer as communicator.Chunks does.
type Chunks interface {
	Len() int
	Next() ([][]byte, error)
	Release() error
}

const (
	// doublingLimit is the largest allreduce that is worth sending whole at every
	// step, to halve the number of steps. Two ranks send no more that way.
	doublingLimit     = 16 << 10
	pairDoublingLimit = 128 << 10
	// ringShare is the least bytes for each rank that pay for a ring's many steps.
	ringShare = 32 << 10
)

// Schedule runs one rank's part in a group's collectives, one at a time. Once it
// has seen a call of each size it allocates nothing.
type Schedule struct {
	transport     Transport
	order         []int // ranks by position
	leaders, cube layout

	call   Call
	header *Header // nil once all ranks are known to agree
	err    error   // the first failure, after which steps do nothing
	step   Step

	parts   [][]byte // the chunk: one part, or a block for each position
	out, in [][]byte
	scratch []byte
}

// New returns the schedule of one rank. Hosts has a number for each rank of the
// group, equal for ranks that share a machine, and is the same on all of them.
func New(transport Transport, rank int, hosts []int) *Schedule {
	s := &Schedule{transport: transport}
	s.order, s.leaders, s.cube = arrange(rank, hosts)
	return s
}

// Peers returns every rank that this one may exchange with. Each lists this one too.
func (s *Schedule) Peers() []int {
	peers := []int{s.cube.parent}
	for _, child := range s.cube.children {
		peers = append(peers, child.rank)
	}
	for bit := 1; s.cube.place != None && bit < len(s.cube.core); bit *= 2 {
		peers = append(peers, s.cube.core[s.cube.place^bit].rank)
	}
	if l := &s.leaders; l.place != None {
		peers = append(peers, l.core[l.around(1)].rank, l.core[l.around(-1)].rank)
	}
	slices.Sort(peers)
	return slices.DeleteFunc(slices.Compact(peers), func(r int) bool { return r == None || r == s.cube.self.rank })
}

// Run makes a call, chunk by chunk. The schedule is of no use after an error.
func (s *Schedule) Run(call Call, chunks Chunks) error {
	s.call, s.header = call, &s.call.Header
	defer s.forget()
	ring := false
	for j := range chunks.Len() {
		blocks, err := chunks.Next()
		if err != nil {
			return err
		}
		if j == 0 && s.suitsRing(Size(blocks), chunks.Len()) {
			// The ring is not the opening pattern, so an empty call goes first.
			s.parts = append(s.parts[:0], nil)
			s.allreduce(&s.cube, false)
			ring, s.header = true, nil
		}
		s.chunk(blocks, ring)
		s.header = nil
		if s.err != nil {
			return s.err
		}
		if err := chunks.Release(); err != nil {
			return err
		}
	}
	return nil
}

// suitsRing chooses from what all ranks know: the call, its chunks and the layout.
func (s *Schedule) suitsRing(bytes, chunks int) bool {
	n := len(s.leaders.core)
	if s.call.Kind == Broadcast {
		return chunks+n-2 < chunks*bits.Len(uint(n-1))
	}
	// A cube sends no more than a ring, unless it had to be folded.
	return n != len(s.cube.core) && bytes >= n*ringShare
}

func (s *Schedule) chunk(blocks [][]byte, ring bool) {
	l := &s.cube
	if ring {
		l = &s.leaders
	}
	s.parts = s.parts[:0]
	if s.call.Kind < ReduceScatter {
		s.parts = append(s.parts, blocks[0])
	} else {
		for _, rank := range s.order {
			s.parts = append(s.parts, blocks[rank])
		}
	}
	switch s.call.Kind {
	case Barrier, Allreduce:
		s.allreduce(l, ring)
	case Broadcast:
		s.broadcast(l, ring)
	case ReduceScatter:
		s.reduceScatter(l, ring)
	case Allgather, Allgatherv:
		s.allgather(l, ring)
	}
}

// exchange takes one step. With no header to carry, both ends skip an empty half.
func (s *Schedule) exchange(to int, out [][]byte, from int, in [][]byte, combine reduce.Func) {
	if s.header == nil && Size(out) == 0 {
		to = None
	}
	if s.header == nil && Size(in) == 0 {
		from = None
	}
	if s.err == nil && (to != None || from != None) {
		s.step = Step{To: to, Out: out, From: from, In: in, Header: s.header, Combine: combine}
		s.err = s.transport.Exchange(&s.step)
	}
}

func (s *Schedule) send(to int, out [][]byte) { s.exchange(to, out, None, nil, nil) }

func (s *Schedule) receive(from int, in [][]byte, combine reduce.Func) {
	s.exchange(None, nil, from, in, combine)
}

// swap exchanges one slice each way.
func (s *Schedule) swap(to int, out []byte, from int, in []byte, combine reduce.Func) {
	s.out, s.in = append(s.out[:0], out), append(s.in[:0], in)
	s.exchange(to, s.out, from, s.in, combine)
}

// forget drops the caller's buffer, which the lists would keep alive.
func (s *Schedule) forget() {
	clear(s.parts[:cap(s.parts)])
	clear(s.out[:cap(s.out)])
	clear(s.in[:cap(s.in)])
}
