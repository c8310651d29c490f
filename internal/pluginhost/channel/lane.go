package channel

import (
	"encoding/binary"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/nonblock"
	"github.com/fedcomm/fedcomm/internal/sys/spin"
)

const (
	// layoutVersion names the layout of control. Sides that differ use gRPC streams.
	layoutVersion = 1
	maxLanes      = 1 << 14
	// ahead is how many chunks the host copies in before the backend asks for
	// them: enough to keep it busy, few enough to stay in cache.
	ahead    = 2
	maxSlots = 1024 + ahead
	// polls is how often a waiter yields its core before it sleeps.
	polls = 200
	// actionRun extends the Transfer actions of the protocol.
	actionRun = 100
	// controlSize is where a lane's slots begin.
	controlSize = 64 << 10
)

// control is the start of a lane. Each side writes only its own part, then
// counts an event. A request is published by `posted`, and its outcome by `done`.
type control struct {
	host struct {
		side
		posted  atomic.Uint32 // number of the latest request
		stopped atomic.Uint32 // number of the latest request that the host gave up
		filled  atomic.Uint64 // chunks copied in
		request
		_ [24]byte
	}
	plugin struct {
		side
		done            atomic.Uint32 // number of the latest finished request
		taken, released atomic.Uint64 // chunks
		outcome
		core atomic.Int32 // plus 1: where the group's calls run, if the backend has chosen
		_    [76]byte
	}
	slots   [maxSlots]uint16 // the slot of chunk j, at j modulo the lane's slots
	counts  [communicator.MaxRanks]int64
	message [16 << 10]byte
}

var _ [controlSize - unsafe.Sizeof(control{})]byte

type side struct {
	events atomic.Uint32
	asleep atomic.Uint32 // the one word that the other side also writes: it clears it
}

type request struct {
	header       communicator.Header
	action       int32
	peer         int32
	length, room int32
	key          uint64 // the group of a call, or the tag of a message
	region, at   int64  // where the buffer lies, if in a shared region
	shared       uint8
}

type outcome struct {
	length, rank, messageLength int32
	failed, code                uint8
}

// lane is one end of a lane.
type lane struct {
	*control
	data            []byte
	count, slotSize int
	mine, theirs    *side
	id              [2]byte
	bell            *bell
	wake            chan struct{}
	poller          spin.Poller
}

func newLane(b *bell, id int, data []byte, slots, slotSize int) lane {
	l := lane{
		control: (*control)(unsafe.Pointer(&data[0])), data: data, count: slots, slotSize: slotSize,
		bell: b, wake: make(chan struct{}, 1),
	}
	binary.LittleEndian.PutUint16(l.id[:], uint16(id))
	return l
}

func (l *lane) slot(i int) []byte { return l.data[controlSize+i*l.slotSize:][:l.slotSize] }

// signal tells the other side that something changed.
func (l *lane) signal() {
	l.mine.events.Add(1)
	if l.theirs.asleep.Load() != 0 && l.theirs.asleep.Swap(0) != 0 {
		l.ring()
	}
}

func (l *lane) ring() { _, _ = l.bell.ringer().Write(l.id[:]) } // a dead process is noticed elsewhere

func (l *lane) rouse() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// poll waits briefly for an event after seen. If none comes, the lane is marked
// asleep, and the caller must block on l.wake and then call awake.
func (l *lane) poll(seen uint32) bool {
	alone, looks := runtime.GOMAXPROCS(0) == 1, 0
	if l.poller.Until(polls, func() bool {
		looks++
		if alone && looks%16 == 1 {
			runtime.Gosched() // no other thread can run this process's goroutines
		}
		return l.theirs.events.Load() != seen
	}) {
		return true
	}
	l.mine.asleep.Store(1)
	if l.theirs.events.Load() != seen {
		l.awake()
		return true
	}
	return false
}

func (l *lane) awake() { l.mine.asleep.Store(0) }

// bell wakes sleeping lanes in the other process, by writing their ids to a
// pipe. Unlike a futex, this parks no thread, and the sleeper can also wait for
// its context or for the other process's death.
type bell struct {
	in, out *os.File
	wrap    sync.Once
	writer  io.Writer
	mu      sync.Mutex
	lanes   map[int]func()
}

func (b *bell) ringer() io.Writer {
	b.wrap.Do(func() { b.writer = nonblock.Wrap(b.out) })
	return b.writer
}

func (b *bell) listen(id int, rung func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lanes == nil {
		b.lanes = map[int]func(){}
	}
	b.lanes[id] = rung
}

// forget returns once the lane's function is not running, and never will.
func (b *bell) forget(id int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.lanes, id)
}

// answer passes rings on until the pipe closes.
func (b *bell) answer() {
	in, id := nonblock.Wrap(b.in), make([]byte, 2)
	for {
		if _, err := io.ReadFull(in, id); err != nil {
			return
		}
		b.mu.Lock()
		if rung := b.lanes[int(binary.LittleEndian.Uint16(id))]; rung != nil {
			rung()
		}
		b.mu.Unlock()
	}
}
