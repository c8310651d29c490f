package timeline

import "fmt"

// Track is a row for work that is done one step at a time. A step's beginning
// and end are separate events, so that a call that never returned still shows.
type Track struct {
	w  *Writer
	id int
}

// Track adds a row.
func (w *Writer) Track(name string) *Track {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tracks++
	id := (w.rank+1)*1_000_000 + w.tracks // distinct when the ranks' files are merged
	w.buf = fmt.Appendf(w.next(), `{"ph":"M","pid":%d,"tid":%d,"name":"thread_name","args":{"name":%s}}`, w.rank, id, quote(name))
	return &Track{w, id}
}

// Begin starts a step, inside any that has not ended.
func (t *Track) Begin(name string, args ...Arg) {
	if t != nil {
		t.w.add(event{phase: 'B', track: t.id, name: name, args: args})
	}
}

// End ends the latest step, which failed unless err is nil.
func (t *Track) End(err error) {
	if t != nil {
		t.w.add(event{phase: 'E', track: t.id, failure: err})
	}
}

// Cycle marks the start of one of the engine's cycles, if those were asked for.
func (t *Track) Cycle(args ...Arg) {
	if t != nil && t.w.cycles {
		t.w.add(event{phase: 'i', track: t.id, name: "cycle", args: args})
	}
}

// Span is work that may overlap other work. Viewers give each name a row.
type Span struct {
	w    *Writer
	id   uint64
	name string
}

// Span starts one.
func (w *Writer) Span(name string, args ...Arg) *Span {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	w.spans++
	s := &Span{w, w.spans, name}
	w.mu.Unlock()
	w.add(event{phase: 'b', span: s.id, name: name, args: args})
	return s
}

// End ends the span, which failed unless err is nil.
func (s *Span) End(err error) {
	if s != nil {
		s.w.add(event{phase: 'e', span: s.id, name: s.name, failure: err})
	}
}

// Inside starts a span within s, on its row. End it before s.
func (s *Span) Inside(name string) *Span {
	s.w.add(event{phase: 'b', span: s.id, name: name})
	return &Span{s.w, s.id, name}
}
