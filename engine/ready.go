package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/communicator"
)

// maxStandIn bounds the buffer that a joined rank makes on the others' word.
const maxStandIn = 1 << 30

// A message lists only so many.
const mostRanks, mostNames = 8, 5

// tally is what the ranks have reported under one name.
type tally struct {
	request      // as its first rank has it
	first   int  // rank
	last    int  // rank
	ranks   int  // how many have it
	active  int  // of those, how many have not joined
	rooted  bool // a broadcast's root has it
	other   int  // the first rank with another shape, or 0
	differ  shape
}

// ready appends the operations that all ranks have started or joined. Their
// order and their errors depend on the reports alone.
func (e *Engine) ready(reports []report, operations []operation) []operation {
	tallies, index, active := make([]tally, 0, len(reports[0].requests)), map[string]int{}, 0
	for rank, r := range reports {
		joined := r.flags&hasJoined != 0
		if !joined {
			active++
		}
		for _, q := range r.requests {
			i, seen := index[q.name]
			if !seen {
				i, index[q.name] = len(tallies), len(tallies)
				tallies = append(tallies, tally{request: q, first: rank, last: -1})
			}
			t := &tallies[i]
			if t.last == rank {
				continue // no sound engine lists a name twice
			}
			t.last, t.ranks, t.rooted = rank, t.ranks+1, t.rooted || rank == t.root
			if !joined {
				t.active++
			}
			if t.other == 0 && q.shape != t.shape {
				t.other, t.differ = rank, q.shape
			}
		}
	}
	for _, t := range tallies {
		if t.active == active {
			op := operation{request: t.request}
			if err := e.fault(t); err != nil {
				op.err = fmt.Errorf("operation %q: %w", t.name, err)
			}
			operations = append(operations, op)
		}
	}
	return operations
}

// fault says why a name that is ready cannot run.
func (e *Engine) fault(t tally) error {
	if t.other != 0 {
		return e.blame(communicator.ErrMismatch, t.other, "ranks disagree: %s started %v, but %s started %v; give it the same type, length, operator and root on every rank",
			e.data.Describe(t.first), t.shape, e.data.Describe(t.other), t.differ)
	}
	if err := t.check(e.data.Size()); err != nil {
		return err
	}
	if t.kind == communicator.KindBroadcast && !t.rooted {
		return e.blame(communicator.ErrInvalid, t.root, "its root, %s, has joined and so has nothing to send; broadcast from another rank, or before the join", e.data.Describe(t.root))
	}
	if t.ranks < e.data.Size() && t.bytes > maxStandIn {
		return communicator.Invalidf("%d bytes are past the limit of 1 GiB while a rank has joined; split the buffer", t.bytes)
	}
	return nil
}

// lacking lists which ranks lack which of the names, for the first few of each.
// It also returns the first such rank, or -1 if nothing is lacking.
func (e *Engine) lacking(reports []report, names []string) (text string, first int) {
	var parts []string
	first = -1
	for rank, r := range reports {
		if r.flags&hasJoined != 0 {
			continue
		}
		has := map[string]bool{}
		for _, q := range r.requests {
			has[q.name] = true
		}
		missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return has[name] })
		if len(missing) == 0 {
			continue
		}
		if first < 0 {
			first = rank
		}
		for i, name := range missing {
			missing[i] = fmt.Sprintf("%q", name)
		}
		parts = append(parts, e.data.Describe(rank)+" lacks "+few(missing, mostNames, ", "))
	}
	return few(parts, mostRanks, "; "), first
}

// unjoined lists the ranks that have not joined, and returns the first, or -1.
func (e *Engine) unjoined(reports []report) (text string, first int) {
	var parts []string
	for rank, r := range reports {
		if r.flags&hasJoined == 0 {
			parts = append(parts, e.data.Describe(rank)+" has not joined")
		}
	}
	return few(parts, mostRanks, "; "), slices.IndexFunc(reports, func(r report) bool { return r.flags&hasJoined == 0 })
}

func few(items []string, most int, separator string) string {
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}
