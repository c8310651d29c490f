package engine

import (
	"encoding/binary"
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	// listCycles is how many cycles go straight to lists after one that needed them.
	// That saves a round trip a cycle while names or shapes keep changing.
	listCycles = 3
	// The bounds of each rank's room in the first call of an exchange of lists.
	leastRoom, mostRoom = 512, 64 << 10
	// maxLists bounds what other ranks' word can make this one allocate.
	maxLists = 256 << 20
)

// agreement is the outcome of a negotiation, and equal on all ranks.
type agreement struct {
	flags      flags // of any rank
	setting    setting
	operations []operation
	reports    []report // by rank; nil if the cache was enough
}

// negotiator finds the operations that are ready everywhere. Apart from the cache
// it keeps nothing of earlier cycles' requests: each cycle, ranks report all they have.
type negotiator struct {
	e     *Engine
	cache *cache
	lists int // cycles that still go straight to lists
	room  int

	buf, encoded []byte
	reports      []report
	operations   []operation
}

func newNegotiator(e *Engine, cacheSize int) *negotiator {
	return &negotiator{e: e, cache: newCache(cacheSize), lists: 1, room: leastRoom, reports: make([]report, e.control.Size())}
}

// negotiate returns an agreement that is valid until the next call.
func (n *negotiator) negotiate(mine report) (a agreement, err error) {
	// The bits are needed either way, to learn whether there are misses.
	n.buf = zeroed(n.buf, headerSize+(len(n.cache.slots)+7)/8)
	for _, r := range mine.requests {
		if slot, ok := n.cache.find(r); ok {
			n.buf[headerSize+slot/8] |= 1 << (slot % 8)
		} else {
			mine.flags |= hasMisses
		}
	}
	if n.lists == 0 {
		a, err = n.byBits(mine)
		if err != nil {
			return a, err
		}
	}
	if n.lists > 0 || a.flags&needsLists != 0 {
		a, err = n.byLists(mine)
		if err != nil {
			return a, err
		}
		n.lists = max(n.lists-1, 0)
		if a.flags&(hasMisses|hasJoined) != 0 {
			n.lists = listCycles
		}
	}
	for _, op := range a.operations {
		if op.err == nil {
			n.cache.use(op.request)
		} else {
			n.cache.evict(op.name)
		}
	}
	n.operations = a.operations
	return a, nil
}

// byBits ands the ranks' bit vectors. The flags ride along inverted, so that any
// rank can raise one, and all ranks but 0 leave the setting as ones.
func (n *negotiator) byBits(mine report) (agreement, error) {
	if n.e.control.Rank() != 0 {
		mine.setting = setting{0xff, 0xff, 0xff}
	}
	n.buf[0] = ^byte(mine.flags)
	copy(n.buf[1:], mine.setting[:])
	if err := communicator.Allreduce(n.e.ctx, n.e.control, n.buf, communicator.And); err != nil {
		return agreement{}, err
	}
	a := agreement{flags: ^flags(n.buf[0]), setting: setting(n.buf[1:]), operations: n.operations[:0]}
	for r := range n.cache.marked(n.buf[headerSize:]) {
		a.operations = append(a.operations, operation{request: r})
	}
	return a, nil
}

// byLists shows every rank every report, and each then draws the same conclusions.
func (n *negotiator) byLists(mine report) (agreement, error) {
	n.encoded = mine.encode(n.encoded[:0], n.cache)
	lists, err := n.exchange(n.encoded)
	if err != nil {
		return agreement{}, err
	}
	return n.agree(lists)
}

// agree reads every rank's encoded report.
func (n *negotiator) agree(lists [][]byte) (agreement, error) {
	a := agreement{reports: n.reports}
	for rank, list := range lists {
		if n.reports[rank].decode(list, n.cache) != nil {
			return a, n.e.malformed(rank)
		}
		a.flags |= n.reports[rank].flags
	}
	a.setting, a.operations = n.reports[0].setting, n.e.ready(n.reports, n.operations[:0])
	return a, nil
}

// exchange gathers the ranks' lists in one call if they fit the room, which it
// sizes from the last ones, and otherwise in two.
func (n *negotiator) exchange(mine []byte) ([][]byte, error) {
	const prefix = 8
	comm, block := n.e.control, prefix+n.room
	n.buf = zeroed(n.buf, comm.Size()*block)
	own := n.buf[comm.Rank()*block:][:block]
	binary.LittleEndian.PutUint64(own, uint64(len(mine)))
	copy(own[prefix:], mine)
	if err := communicator.Allgather(n.e.ctx, comm, n.buf); err != nil {
		return nil, err
	}
	lists, lengths, total := make([][]byte, comm.Size()), make([]int, comm.Size()), 0
	for rank := range lists {
		lists[rank] = n.buf[rank*block+prefix:]
		length := binary.LittleEndian.Uint64(n.buf[rank*block:])
		if length > uint64(maxLists-total) {
			return nil, n.e.blame(communicator.ErrInvalid, rank, "the names that %s has outstanding take the ranks past their limit of 256 MiB; wait for some before starting more", comm.Describe(rank))
		}
		lengths[rank], total = int(length), total+int(length)
	}
	longest := slices.Max(lengths)
	if longest > n.room {
		rest := make([]byte, total)
		all := rest
		for rank, length := range lengths {
			lists[rank], rest = rest[:length], rest[length:]
		}
		copy(lists[comm.Rank()], mine)
		if err := communicator.Allgatherv(n.e.ctx, comm, all, lengths); err != nil {
			return nil, err
		}
	}
	for rank, length := range lengths {
		lists[rank] = lists[rank][:length]
	}
	n.room = min(max(leastRoom, 2*longest, n.room*3/4), mostRoom)
	return lists, nil
}

func (e *Engine) malformed(rank int) error {
	return e.blame(communicator.ErrFailed, rank, "the engine of %s sent what this one cannot read; run one version of fedcomm on all ranks", e.data.Describe(rank))
}

// zeroed returns n zero bytes, in buf if it has the room.
func zeroed(buf []byte, n int) []byte {
	buf = slices.Grow(buf[:0], n)[:n]
	clear(buf)
	return buf
}
