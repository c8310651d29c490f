package channel

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

// keptLanes bounds the idle lanes kept for later sends and receives.
const keptLanes = 64

// shared is the host's account of the shared file: its lanes and its buffers.
type shared struct {
	plugin *Plugin
	bell   bell

	mu      sync.Mutex
	memory  *memory
	ids     []bool // which lane ids are in use
	idle    []*hostLane
	buffers []region // by address
}

type region struct {
	offset int64
	data   []byte
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func byAddress(r region, at uintptr) int { return cmp.Compare(address(r.data), at) }

// newShared also returns the files for the plugin to inherit, after the memory's
// own. It returns nil where there is no shared memory.
func newShared(p *Plugin) (s *shared, pipes []*os.File, err error) {
	m, err := newMemory()
	if m == nil {
		return nil, nil, err
	}
	s = &shared{plugin: p, memory: m}
	pipes = make([]*os.File, 2)
	pipes[0], s.bell.out, err = os.Pipe()
	if err == nil {
		s.bell.in, pipes[1], err = os.Pipe()
	}
	if err != nil {
		closeFiles(m.file, pipes[0], s.bell.out)
		return nil, nil, err
	}
	go s.bell.answer()
	return s, pipes, nil
}

func closeFiles(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // nothing is buffered, and a nil file is harmless
	}
}

// share adds a region that both processes map.
func (s *shared) share(size int, lane *pb.Lane) (region, error) {
	s.mu.Lock()
	offset, data, err := s.memory.grow(size)
	s.mu.Unlock()
	if errors.Is(err, os.ErrClosed) {
		return region{}, s.plugin.death()
	} else if err != nil {
		return region{}, err
	}
	if err := command(s.plugin, s.plugin.client.Map, &pb.Region{Offset: uint64(offset), Size: uint64(len(data)), Lane: lane}, answerLimit); err != nil {
		return region{}, errors.Join(err, discard(data))
	}
	return region{offset, data}, nil
}

func (s *shared) unshare(r region) error {
	// If this fails, the plugin is gone, and its mapping with it.
	_ = command(s.plugin, s.plugin.client.Unmap, &pb.Region{Offset: uint64(r.offset)}, answerLimit)
	return discard(r.data)
}

func (s *shared) openLane(slots, slotSize int) (*hostLane, error) {
	s.mu.Lock()
	id := slices.Index(s.ids, false)
	if id < 0 && len(s.ids) < maxLanes {
		id, s.ids = len(s.ids), append(s.ids, false)
	}
	if id >= 0 {
		s.ids[id] = true
	}
	s.mu.Unlock()
	if id < 0 {
		return nil, communicator.Invalidf("this rank has %d groups, sends and receives open at once, which is the limit; close some", maxLanes)
	}
	r, err := s.share(controlSize+slots*slotSize, &pb.Lane{Id: uint32(id), Slots: uint32(slots), SlotSize: uint32(slotSize)})
	if err != nil {
		s.freeID(id)
		return nil, err
	}
	l := &hostLane{lane: newLane(&s.bell, id, r.data, slots, slotSize), pool: s, index: id, offset: r.offset, held: make([]uint16, slots)}
	l.mine, l.theirs = &l.host.side, &l.plugin.side
	for slot := range slots {
		l.free = append(l.free, uint16(slot))
	}
	s.bell.listen(id, l.rouse)
	return l, nil
}

func (s *shared) freeID(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids[id] = false
}

func (s *shared) closeLane(l *hostLane) error {
	s.bell.forget(l.index)
	defer s.freeID(l.index)
	return s.unshare(region{l.offset, l.data})
}

func (s *shared) transfer(ctx context.Context, action pb.TransferRequest_Action, peer int, tag uint64, data, room []byte) (n int, err error) {
	var l *hostLane
	s.mu.Lock()
	if last := len(s.idle) - 1; last >= 0 {
		l, s.idle = s.idle[last], s.idle[:last]
	}
	s.mu.Unlock()
	if l == nil {
		l, err = s.openLane(2, communicator.MaxMessage)
		if err != nil {
			return 0, err
		}
	}
	n, err = l.transfer(ctx, action, peer, tag, data, room)
	s.mu.Lock()
	keep := len(s.idle) < keptLanes
	if keep {
		s.idle = append(s.idle, l)
	}
	s.mu.Unlock()
	if !keep {
		_ = s.closeLane(l) // the message's fate is what the caller must hear
	}
	return n, err
}

func (s *shared) alloc(n int) ([]byte, func() error, error) {
	r, err := s.share(n, nil)
	if err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearchFunc(s.buffers, address(r.data), byAddress)
	s.buffers = slices.Insert(s.buffers, i, r)
	return r.data[:n:n], func() error {
		s.mu.Lock()
		i, _ := slices.BinarySearchFunc(s.buffers, address(r.data), byAddress)
		s.buffers = slices.Delete(s.buffers, i, i+1)
		s.mu.Unlock()
		return s.unshare(r)
	}, nil
}

// locate finds data in a buffer from alloc.
func (s *shared) locate(data []byte) (offset, at int64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, exact := slices.BinarySearchFunc(s.buffers, address(data), byAddress)
	if !exact {
		i--
	}
	if i < 0 || len(data) == 0 {
		return 0, 0, false
	}
	r := s.buffers[i]
	start := address(data) - address(r.data)
	return r.offset, int64(start), start+uintptr(len(data)) <= uintptr(len(r.data))
}

// close follows the plugin's exit. Buffers stay mapped until they are freed.
func (s *shared) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.idle {
		_ = discard(l.data) // fails only for an address that is not mapped
	}
	s.idle = nil
	closeFiles(s.memory.file, s.bell.in, s.bell.out)
}
