package liveness

import (
	"context"
	"slices"
	"time"
)

// patience is how long a rank may stay silent before it counts as frozen.
const patience = time.Second

// trace follows the chain of ranks that wait for each other. As a probe it goes
// to the rank that the last in Path waits for. That one sends a report back along
// Path, and passes the probe on if it is waiting too.
type trace struct {
	ID     uint64
	Call   uint64
	Path   []int
	Blamed int  // in a report: the furthest rank known, or Nobody
	Final  bool // in a report: the chain ends here
}

// Missing returns the rank at the end of the chain that the running call waits
// for: one that is not in the call, or does not answer. It returns none if the
// call is only slow.
func (m *Monitor) Missing(ctx context.Context) []int {
	m.mu.Lock()
	blamed := int(m.waiting.Load())
	// A call that another rank's timeout has just ended still knows whom it waited for.
	if !m.running && !m.failed || blamed == Nobody {
		m.mu.Unlock()
		return nil
	}
	m.traced++
	id, reports := m.traced, make(chan trace, 1)
	m.traces[id] = reports
	m.send(blamed, Message{Probe: &trace{ID: id, Call: m.done, Path: []int{m.rank}}})
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.traces, id)
	}()

	for final := false; !final; {
		select {
		case report := <-reports:
			blamed, final = report.Blamed, report.Final
		case <-time.After(patience):
			final = true
		case <-ctx.Done():
			final = true
		}
	}
	if blamed == Nobody {
		return nil
	}
	return []int{blamed}
}

func (m *Monitor) answer(probe trace) {
	report, peer := probe, int(m.waiting.Load())
	switch {
	case m.done > probe.Call || slices.Contains(probe.Path, m.rank):
		// The bytes that the ranks on the path wait for are on their way.
		report.Blamed, report.Final = Nobody, true
	// Ranks time out together. One that has just given up waiting is not the cause.
	case !m.running && !m.failed || peer == Nobody:
		report.Blamed, report.Final = m.rank, true
	default:
		report.Blamed = peer
	}
	m.report(report)
	if !report.Final {
		probe.Path = append(slices.Clone(probe.Path), m.rank)
		m.send(peer, Message{Probe: &probe})
	}
}

// report passes a report one rank back, or to the Missing that asked for it.
func (m *Monitor) report(report trace) {
	if last := len(report.Path) - 1; last >= 0 {
		peer := report.Path[last]
		report.Path = report.Path[:last]
		m.send(peer, Message{Report: &report})
	} else if reports := m.traces[report.ID]; reports != nil {
		select {
		case <-reports: // a later report knows more
		default:
		}
		reports <- report
	}
}
