package training

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

// rows is the outcome of reading a party's files.
type rows struct {
	data *loaded
	took time.Duration
	err  error
}

func (t Training) read(ctx context.Context) rows {
	started := time.Now()
	data, err := t.task().load(ctx, t)
	return rows{data, time.Since(started), err}
}

// readAhead reads the files while the parties gather, and returns a function that waits for
// the outcome, or nil if their paths depend on the rank. The others can be told of a mistake
// only once all have joined, which may take an hour, so it warns this party's user at once.
func (t Training) readAhead(ctx context.Context, joined <-chan struct{}) (outcome func() rows) {
	needsRank := func(path *string) bool { return strings.Contains(*path, "{rank}") }
	if slices.ContainsFunc(append(t.inputs(), &t.Checkpoint, &t.Ledger.Path), needsRank) {
		return nil
	}
	outcome = sync.OnceValue(func() rows { return t.read(ctx) })
	go func() {
		err := outcome().err
		select {
		case <-joined:
		case <-time.After(time.Second): // after a quick join, the error itself will say it
			if err != nil && ctx.Err() == nil {
				say(t.Log, "warning: %v\nThe job will fail over this once all parties have joined. Press Ctrl-C, correct it and start again.\n", err)
			}
		}
	}()
	return outcome
}
