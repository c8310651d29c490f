package channel

import (
	"context"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
)

// inheritMemory takes over the host's descriptors, unless a wrapper script lost them.
func (s *server) inheritMemory() bool {
	for fd, want := range map[int]uint32{fdMemory: unix.S_IFREG, fdBellIn: unix.S_IFIFO, fdBellOut: unix.S_IFIFO} {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) != nil || uint32(stat.Mode)&unix.S_IFMT != want { //nolint:unconvert // 16 bits on macOS
			return false
		}
	}
	open := func(fd int) *os.File {
		syscall.CloseOnExec(fd)
		_ = syscall.SetNonblock(fd, fd != fdMemory) // fails only for a bad descriptor, and Fstat found none
		return os.NewFile(uintptr(fd), "fedcomm channel")
	}
	s.memory, s.bell.in, s.bell.out = &memory{file: open(fdMemory)}, open(fdBellIn), open(fdBellOut)
	go s.bell.answer()
	return true
}

type servedRegion struct {
	data []byte
	stop func() // for a lane
}

func (s *server) Map(_ context.Context, r *pb.Region) (*pb.Status, error) {
	if s.memory == nil {
		return nil, errOutOfTurn
	}
	data, err := s.memory.mapRegion(int64(r.GetOffset()), int(r.GetSize()))
	if err != nil {
		return toStatus(communicator.Errorf(communicator.ErrFailed, communicator.NoRank, "the plugin cannot map %d bytes: %v; raise its limit on memory", r.GetSize(), err)), nil
	}
	region := &servedRegion{data: data}
	if spec := r.GetLane(); spec != nil {
		id := int(spec.GetId())
		l := &servedLane{lane: newLane(&s.bell, id, data, int(spec.GetSlots()), int(spec.GetSlotSize())), server: s}
		l.mine, l.theirs = &l.plugin.side, &l.host.side
		s.bell.listen(id, l.rung)
		ctx, cancel := context.WithCancel(context.Background())
		var serving sync.WaitGroup
		serving.Go(func() { l.serve(ctx) })
		region.stop = func() {
			s.bell.forget(id)
			cancel()
			serving.Wait()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regions[int64(r.GetOffset())] = region
	return toStatus(nil), nil
}

func (s *server) Unmap(_ context.Context, r *pb.Region) (*pb.Status, error) {
	s.mu.Lock()
	region := s.regions[int64(r.GetOffset())]
	delete(s.regions, int64(r.GetOffset()))
	s.mu.Unlock()
	if region == nil {
		return nil, errOutOfTurn
	}
	if region.stop != nil {
		region.stop()
	}
	return toStatus(unix.Munmap(region.data)), nil
}

// servedLane is the plugin's end of a lane. It is also the Chunks of a call
// whose buffer is not shared.
type servedLane struct {
	lane
	server *server
	call   communicator.Call
	sizes  []int
	group  *servedGroup
	chunks chunk.Slices

	mu     sync.Mutex
	number uint32
	cancel context.CancelCauseFunc // ends the running request
}

// rung wakes the lane, and ends its request if the host has given that up.
func (l *servedLane) rung() {
	l.rouse()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel != nil && l.host.stopped.Load() == l.number {
		l.cancel(errStopped)
	}
}

// begin lets the host end the request, even if it asked before now.
func (l *servedLane) begin(cancel context.CancelCauseFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel = cancel
	if cancel != nil && l.host.stopped.Load() == l.number {
		cancel(errStopped)
	}
}

// wait returns after an event, or false when ctx has ended.
func (l *servedLane) wait(ctx context.Context, seen uint32) bool {
	if l.poll(seen) {
		return true
	}
	defer l.awake()
	select {
	case <-l.wake:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *servedLane) serve(ctx context.Context) {
	for {
		for seen := l.theirs.events.Load(); l.host.posted.Load() == l.number; seen = l.theirs.events.Load() {
			if !l.wait(ctx, seen) {
				return
			}
		}
		l.answer(ctx)
	}
}

// answer carries out the posted request, and publishes its outcome.
func (l *servedLane) answer(ctx context.Context) {
	l.number++ // rung reads it only while cancel is set
	var n int
	var err error
	if r := l.host.request; r.action == actionRun {
		err = l.run(&r)
	} else {
		n, err = l.transfer(ctx, &r)
	}
	l.begin(nil)
	o := outcome{length: int32(n)}
	if err != nil {
		e := communicator.AsError(err)
		o = outcome{failed: 1, code: uint8(e.Code), rank: int32(e.Rank), messageLength: int32(copy(l.message[:], e.Message))}
	}
	l.plugin.outcome = o
	l.plugin.done.Store(l.number)
	l.signal()
}

// errCorrupt follows a stray write by the trainer, which has the lanes in its address space.
var errCorrupt = communicator.Errorf(communicator.ErrFailed, communicator.NoRank,
	"a request to the plugin was overwritten in shared memory; look for a write out of bounds in this program")

func (l *servedLane) transfer(ctx context.Context, r *request) (int, error) {
	if min(r.length, r.room) < 0 || int(max(r.length, r.room)) > l.slotSize {
		return 0, errCorrupt
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	l.begin(cancel)
	return l.server.transfer(ctx, pb.TransferRequest_Action(r.action), int(r.peer), r.key, l.slot(0)[:r.length], l.slot(1)[:r.room])
}

func (l *servedLane) run(r *request) error {
	l.group = l.server.group(r.key)
	if l.group == nil {
		return errOutOfTurn
	}
	l.begin(l.group.cancel)
	if homed, ok := l.group.Group.(spin.Homed); ok {
		l.plugin.core.Store(homed.Core() + 1)
	}
	l.call = r.header.Call()
	if l.call.Kind.PerRank() {
		l.sizes = l.sizes[:0]
		for _, n := range l.counts[:l.group.size] {
			l.sizes = append(l.sizes, int(n))
		}
		l.call.Counts = l.sizes
	}
	if err := l.server.plan(l.group, &l.call, &l.chunks.Cursor); err != nil {
		return err
	}
	if r.shared == 0 {
		return l.group.run(&l.call, l, &l.chunks.Cursor)
	}
	l.server.mu.Lock()
	region := l.server.regions[r.region]
	l.server.mu.Unlock()
	bytes := l.call.Length * l.call.Type.Size()
	if region == nil || r.at < 0 || r.at > int64(len(region.data)-bytes) {
		return errCorrupt
	}
	l.chunks.Data = region.data[r.at:][:bytes]
	return l.group.run(&l.call, &l.chunks, &l.chunks.Cursor)
}

func (l *servedLane) Len() int { return l.chunks.Len() }

func (l *servedLane) Next() ([][]byte, error) {
	j, blocks, err := l.chunks.Take()
	if err != nil {
		return nil, err
	}
	// The host has work only while there are chunks that it may not copy in yet.
	if j+ahead < l.Len() {
		l.plugin.taken.Store(uint64(j + 1))
		l.signal()
	}
	for seen := l.theirs.events.Load(); l.host.filled.Load() <= uint64(j); seen = l.theirs.events.Load() {
		if !l.wait(l.group.ctx, seen) {
			return nil, errStopped
		}
	}
	slot := int(l.slots[j%l.count])
	if slot >= l.count {
		return nil, errCorrupt
	}
	l.chunks.Pack(j, blocks, l.slot(slot))
	return blocks, nil
}

func (l *servedLane) Release() error {
	if err := l.chunks.Release(); err != nil {
		return err
	}
	l.plugin.released.Store(uint64(l.chunks.Released))
	if l.chunks.Released < l.Len() { // the end of the call signals the last one
		l.signal()
	}
	return nil
}
