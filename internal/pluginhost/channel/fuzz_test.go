package channel

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os/exec"
	"slices"
	"testing"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel/pb"
)

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// ringing is called at each write. As a bell, it plays the other process.
type ringing func()

func (r ringing) Write(id []byte) (int, error) {
	r()
	return len(id), nil
}

// state is the plugin's part of a lane at one moment.
func state(taken, released uint64, done uint32, o outcome) []byte {
	c := new(control)
	c.plugin.taken.Store(taken)
	c.plugin.released.Store(released)
	c.plugin.done.Store(done)
	c.plugin.outcome = o
	return bytesOf(&c.plugin)
}

// hostRequests are what the host does against a script of the plugin's states.
var hostRequests = []func(ctx context.Context, l *hostLane, buf []byte) (int, error){
	func(ctx context.Context, l *hostLane, buf []byte) (int, error) {
		return l.transfer(ctx, pb.TransferRequest_ACTION_RECEIVE, 1, 0, nil, buf[:9])
	},
	func(ctx context.Context, l *hostLane, buf []byte) (int, error) {
		chunks := &chunk.Slices{Data: buf}
		chunks.Reset(1, len(buf), []int{5, len(buf) - 5}, len(buf)/2) // three chunks
		return 0, l.run(ctx, &group{}, &communicator.Call{Number: 1, Kind: communicator.KindAllgatherv}, chunks)
	},
}

// The host reads the plugin's part of a lane, which takes the script's next state at each ring.
func FuzzOutcomeInSharedMemory(f *testing.F) {
	valid := [][]byte{
		state(0, 0, 1, outcome{length: 20}),
		slices.Concat(state(1, 0, 0, outcome{}), state(2, 2, 0, outcome{}), state(3, 3, 1, outcome{})),
	}
	for kind, script := range valid {
		f.Add(uint8(kind), script)
		f.Add(uint8(kind), state(1, 1, 1, outcome{failed: 1, code: 2, rank: 1, messageLength: 30}))
		f.Add(uint8(kind), state(9, 9, 1, outcome{length: -1, messageLength: 1 << 20}))
	}
	// The plugin has exited, so a host that would wait for more gives up at once.
	gone := &Plugin{process: &process{cmd: &exec.Cmd{}, output: &output{}, exited: make(chan struct{})}}
	close(gone.process.exited)
	data := make([]byte, controlSize+2*communicator.MaxMessage)

	f.Fuzz(func(t *testing.T, kind uint8, script []byte) {
		kind %= uint8(len(hostRequests))
		mustSucceed := bytes.Equal(script, valid[kind])
		pool := &shared{plugin: gone}
		l := &hostLane{lane: newLane(&pool.bell, 0, data, 2, communicator.MaxMessage), pool: pool, held: make([]uint16, 2), free: []uint16{0, 1}}
		l.mine, l.theirs = &l.host.side, &l.plugin.side
		clear(bytesOf(&l.plugin))
		l.theirs.asleep.Store(1)
		pool.bell.wrap.Do(func() {
			pool.bell.writer = ringing(func() {
				script = script[copy(bytesOf(&l.plugin), script):]
				l.theirs.asleep.Store(1)
			})
		})
		space := bytes.Repeat([]byte{0xa5}, 80)
		n, err := hostRequests[kind](t.Context(), l, space[8:72])

		if n < 0 || n > communicator.MaxMessage || bytes.Count(slices.Concat(space[:8], space[72:]), []byte{0xa5}) != 16 {
			t.Fatalf("got %d bytes, and the buffer is %x", n, space)
		}
		if err == nil && (!l.finished() || l.plugin.failed != 0) || err != nil && mustSucceed {
			t.Fatalf("got %v for the outcome %+v", err, l.plugin.outcome)
		}
		if e, ok := errors.AsType[*communicator.Error](err); err != nil && (!ok || e.Rank < communicator.NoRank || e.Rank >= communicator.MaxRanks) {
			t.Fatalf("got %#v", err)
		}
	})
}

// hasty is a backend that never waits, and gives up on a long call.
type hasty struct {
	*mirror
	mirrorGroup
}

func (hasty) Close() error                                    { return nil }
func (hasty) Send(context.Context, int, uint64, []byte) error { return nil }

func (hasty) Receive(_ context.Context, _ int, _ uint64, buf []byte) (int, error) {
	return len(buf), nil
}

func (hasty) Run(_ context.Context, _ *communicator.Call, chunks communicator.Chunks) error {
	for range min(chunks.Len(), 4) {
		if _, err := chunks.Next(); err != nil {
			return err
		}
		if err := chunks.Release(); err != nil {
			return err
		}
	}
	return nil
}

// The plugin reads a request, its counts and its slots.
func FuzzRequestInSharedMemory(f *testing.F) {
	const length = 3 * mirrorChunk / 8
	call := communicator.Call{Kind: communicator.KindReduceScatter, Type: communicator.Int64, Operator: communicator.Sum, Length: length}
	valid := []request{
		{action: actionRun, header: call.Header()},
		{action: actionRun, header: call.Header(), shared: 1, at: 8},
		{action: int32(pb.TransferRequest_ACTION_SEND), peer: 1, length: 9},
		{action: int32(pb.TransferRequest_ACTION_RECEIVE), peer: 1, room: mirrorChunk},
	}
	corrupt := []request{
		{action: actionRun, header: call.Header(), shared: 1, at: 2 * mirrorChunk},
		{action: int32(pb.TransferRequest_ACTION_SEND), length: -1},
		{action: int32(pb.TransferRequest_ACTION_RECEIVE), room: math.MaxInt32},
	}
	for _, r := range slices.Concat(valid, corrupt) {
		f.Add(bytesOf(&r), int64(1), int64(length-1), uint16(1))
	}
	f.Add(bytesOf(&valid[0]), int64(1), int64(length-1), uint16(2))
	s, backend := newServer(nil, nil), hasty{mirror: newMirror("", "")}
	s.joined.Store(&joined{backend, backend.Info()})
	s.regions[0] = &servedRegion{data: make([]byte, 4*mirrorChunk)}
	data := make([]byte, controlSize+2*mirrorChunk)

	f.Fuzz(func(t *testing.T, given []byte, first, second int64, slot uint16) {
		g := &servedGroup{Group: backend, size: 2}
		g.ctx, g.cancel = context.WithCancelCause(t.Context())
		s.groups[0] = g
		l := &servedLane{lane: newLane(&s.bell, 0, data, 2, mirrorChunk), server: s}
		l.mine, l.theirs = &l.plugin.side, &l.host.side
		l.host.request, l.counts[0], l.counts[1], l.slots[1] = request{}, first, second, slot
		copy(bytesOf(&l.host.request), given)
		l.host.filled.Store(math.MaxUint64)
		l.answer(t.Context())

		o, r := l.plugin.outcome, l.host.request
		if o.failed != 0 && slices.Contains(valid, r) && first == 1 && second == length-1 && slot < 2 {
			t.Fatalf("refused %+v: %s", r, l.message[:o.messageLength])
		}
		if o.failed == 0 && slices.Contains(corrupt, r) {
			t.Fatalf("carried out %+v", r)
		}
	})
}
