// Package linewriter splits another process's output into lines.
package linewriter

import (
	"bytes"
	"sync"
)

// longest is where an endless line is broken.
const longest = 64 << 10

// Writer calls a function for each line written to it, without its line ending.
type Writer struct {
	mu      sync.Mutex
	each    func(line string)
	pending []byte
}

// NewWriter returns a Writer that calls each.
func NewWriter(each func(line string)) *Writer { return &Writer{each: each} }

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for line := range bytes.Lines(p) {
		w.pending = append(w.pending, line...)
		if line[len(line)-1] == '\n' || len(w.pending) >= longest {
			w.emit()
		}
	}
	return len(p), nil
}

// Flush passes on a last line that has no ending.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) > 0 {
		w.emit()
	}
}

func (w *Writer) emit() {
	w.each(string(bytes.TrimRight(w.pending, "\r\n")))
	w.pending = w.pending[:0]
}
