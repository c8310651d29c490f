// Package timeline writes a Chrome trace: a JSON array of events, which Perfetto opens.
//
// A nil *Writer and a nil *Track do nothing, so that callers need no test of
// their own where the arguments are free to compute.
package timeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// flushAfter is the most that a crash loses.
	flushAfter = 100 * time.Millisecond
	flushSize  = 256 << 10
	// Each flush writes this after its events, and the next one overwrites it.
	// So the file is whole JSON at any time.
	ending = "\n]\n"
)

// Writer is one rank's trace. It is safe for concurrent use.
type Writer struct {
	rank    int
	started time.Time
	cycles  bool
	failed  func(error)

	mu      sync.Mutex
	file    *os.File // nil once closed or broken
	written int64    // without the ending
	buf     []byte
	timer   *time.Timer
	tracks  int
	spans   uint64
}

// Options describe a trace.
type Options struct {
	Path    string // {rank} is replaced; without it only rank 0 writes
	Rank    int
	Process string      // the rank's name for people
	Cycles  bool        // keep the marks of [Track.Cycle]
	Failed  func(error) // called if writing fails later, after which the trace stops
}

const opening = "[\n" + `{"ph":"M"`

// Open starts a trace, in place of no file but another trace. It returns nil for a rank that does not write.
func Open(o Options) (*Writer, error) {
	if o.Rank != 0 && !strings.Contains(o.Path, "{rank}") {
		return nil, nil
	}
	file, err := claim(strings.ReplaceAll(o.Path, "{rank}", strconv.Itoa(o.Rank)))
	if err != nil {
		return nil, err
	}
	head := make([]byte, len(opening))
	n, _ := file.ReadAt(head, 0) // a short file is compared as far as it goes
	if string(head[:n]) != opening[:n] {
		return nil, errors.Join(fmt.Errorf("%s exists and is not a timeline", file.Name()), file.Close())
	}
	w := &Writer{rank: o.Rank, started: time.Now(), cycles: o.Cycles, failed: o.Failed, file: file}
	w.buf = fmt.Appendf(nil, opening+`,"pid":%d,"name":"process_name","args":{"name":%s}}`, o.Rank, quote(o.Process))
	if err := errors.Join(file.Truncate(0), w.write()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w.timer = time.AfterFunc(flushAfter, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.flush()
	})
	return w, nil
}

// claim opens path, or NAME-2.EXT and so on while other writers hold it.
func claim(path string) (*os.File, error) {
	extension := filepath.Ext(path)
	for n, name := 2, path; ; n++ {
		file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o666)
		if err != nil {
			return nil, err
		}
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return file, nil // also on a file system without locks
		}
		_ = file.Close()
		name = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, extension), n, extension)
	}
}

// Close writes what is left. Later events are dropped.
func (w *Writer) Close() error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.flush()
	if w.file == nil {
		return nil
	}
	file := w.file
	w.file = nil
	return file.Close()
}

func (w *Writer) write() error {
	_, err := w.file.WriteAt(append(w.buf, ending...), w.written)
	if err == nil {
		w.written, w.buf = w.written+int64(len(w.buf)), w.buf[:0]
	}
	return err
}

func (w *Writer) flush() {
	if w.file != nil && len(w.buf) > 0 {
		if err := w.write(); err != nil {
			// Cut off the part that was written, as on a full disk.
			_ = w.file.Truncate(w.written)
			_, _ = w.file.WriteAt([]byte(ending), w.written)
			_ = w.file.Close()
			w.file = nil
			w.failed(err)
		}
	}
	w.buf = w.buf[:0]
}

// Arg is a number shown with an event. Its name needs no escaping.
type Arg struct {
	Name  string
	Value int
}

// event is one entry of the array.
type event struct {
	phase   byte
	track   int
	span    uint64
	name    string
	args    []Arg
	failure error
}

func (w *Writer) add(e event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// The wall clock lines the ranks' files up, and the monotonic one keeps each in order.
	now := w.started.UnixNano() + int64(time.Since(w.started))
	b := append(w.next(), `{"ph":"`...)
	b = strconv.AppendInt(append(append(b, e.phase), `","pid":`...), int64(w.rank), 10)
	b = strconv.AppendInt(append(b, `,"tid":`...), int64(e.track), 10)
	b = strconv.AppendInt(append(b, `,"ts":`...), now/1000, 10)
	b = append(b, '.', '0'+byte(now/100%10), '0'+byte(now/10%10), '0'+byte(now%10))
	if e.span != 0 {
		b = strconv.AppendUint(append(b, `,"cat":"fedcomm","id2":{"local":"0x`...), e.span, 16)
		b = append(b, `"}`...)
	}
	if e.name != "" {
		b = append(append(b, `,"name":`...), quote(e.name)...)
	}
	b = append(b, `,"args":{`...)
	for i, arg := range e.args {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(append(append(b, '"'), arg.Name...), `":`...)
		b = strconv.AppendInt(b, int64(arg.Value), 10)
	}
	if e.failure != nil { // only on events without args
		b = append(append(b, `"error":`...), quote(e.failure.Error())...)
	}
	w.buf = append(b, "}}"...)
	if len(w.buf) >= flushSize {
		w.flush()
	}
}

// next returns the buffer, ready for one more event. The caller holds mu.
func (w *Writer) next() []byte {
	if len(w.buf) == 0 && w.file != nil {
		w.timer.Reset(flushAfter)
	}
	return append(w.buf, ",\n"...)
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

// Key is where a communicator keeps its Writer, among its values.
type Key struct{}

// Of returns a communicator's Writer, which is nil without a timeline.
func Of(comm interface{ Value(key any) any }) *Writer {
	w, _ := comm.Value(Key{}).(*Writer)
	return w
}
