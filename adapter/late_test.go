package adapter_test

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
)

// late is a device in host memory. A copy happens only once its stream has been
// asked about several times, so a missing wait never sees the data.
type late struct {
	mu          sync.Mutex
	allocations map[adapter.Pointer][]byte
	streams     map[adapter.Stream]*queue
	last        uintptr
	pinned      int  // bytes
	cannotPin   bool // set before use
	frozen      bool
}

type queue struct {
	copies []func()
	asked  int
}

const allocationBits = 36

func newLate() *late {
	return &late{allocations: map[adapter.Pointer][]byte{}, streams: map[adapter.Stream]*queue{adapter.DefaultStream: {}}}
}

func (d *late) locked(f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return f()
}

func (d *late) Alloc(n int) (p adapter.Pointer, err error) {
	err = d.locked(func() error {
		d.last++
		p = adapter.Pointer(1<<62 | d.last<<allocationBits)
		d.allocations[p] = make([]byte, n)
		return nil
	})
	return p, err
}

func (d *late) Free(p adapter.Pointer) error {
	return d.locked(func() error { delete(d.allocations, p); return nil })
}

// with calls f, under the lock, on the n bytes at p.
func (d *late) with(p adapter.Pointer, n int, f func(memory []byte)) error {
	return d.locked(func() error {
		memory, ok := d.allocations[p>>allocationBits<<allocationBits]
		at := int(p % (1 << allocationBits))
		if !ok {
			return fmt.Errorf("%w: %#x is not to device memory", communicator.ErrInvalid, p)
		} else if at+n > len(memory) {
			return fmt.Errorf("%w: the allocation ends first", communicator.ErrInvalid)
		}
		f(memory[at : at+n])
		return nil
	})
}

func (d *late) Check(p adapter.Pointer, n int) error { return d.with(p, n, func([]byte) {}) }

func (d *late) Write(to adapter.Pointer, from []byte) error {
	return d.with(to, len(from), func(memory []byte) { copy(memory, from) })
}

func (d *late) Read(to []byte, from adapter.Pointer) error {
	return d.with(from, len(to), func(memory []byte) { copy(to, memory) })
}

func (d *late) Upload(to adapter.Pointer, from []byte, s adapter.Stream) error {
	return d.with(to, len(from), func(memory []byte) {
		d.streams[s].copies = append(d.streams[s].copies, func() { copy(memory, from) })
	})
}

func (d *late) Download(to []byte, from adapter.Pointer, s adapter.Stream) error {
	return d.with(from, len(to), func(memory []byte) {
		d.streams[s].copies = append(d.streams[s].copies, func() { copy(to, memory) })
	})
}

func (d *late) Idle(s adapter.Stream) (idle bool, err error) {
	err = d.locked(func() error {
		q := d.streams[s]
		q.asked++
		if len(q.copies) > 0 && q.asked%3 == 0 && !d.frozen {
			q.copies[0]()
			q.copies = q.copies[1:]
		}
		idle = len(q.copies) == 0
		return nil
	})
	return idle, err
}

func (d *late) Pin(host []byte) (func() error, error) {
	if d.cannotPin {
		return nil, errors.New("pinning is not allowed")
	}
	add := func(n int) error { return d.locked(func() error { d.pinned += n; return nil }) }
	return func() error { return add(-len(host)) }, add(len(host))
}

func (d *late) NewStream() (s adapter.Stream, destroy func() error, err error) {
	err = d.locked(func() error {
		d.last++
		s = adapter.Stream(d.last)
		d.streams[s] = &queue{}
		return nil
	})
	return s, func() error { return d.locked(func() error { delete(d.streams, s); return nil }) }, err
}

// busyStreams counts the streams that have copies to do.
func (d *late) busyStreams() (n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.streams {
		n += min(len(q.copies), 1)
	}
	return n
}

func eventually(done func() bool) bool {
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if done() {
			return true
		}
	}
	return false
}
