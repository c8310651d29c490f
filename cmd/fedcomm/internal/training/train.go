// Package training is what a data scientist does with one party's files: check them, train, predict and evaluate.
// It joins the table reader, the trainer and the model file, and owns everything that they print.
package training

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Training is one run of fedcomm train. In every path, {rank} stands for this party's rank.
type Training struct {
	Source
	params.Params
	Model      string
	Checkpoint string
	Version    string

	Out, Log io.Writer
	// Quiet prints no progress, and leaves the summary, which is the same everywhere, to rank 0.
	Quiet bool
}

// ForRank replaces {rank} in the paths.
func (t Training) ForRank(rank int) Training {
	for _, path := range append(t.inputs(), &t.Model, &t.Checkpoint) {
		*path = strings.ReplaceAll(*path, "{rank}", strconv.Itoa(rank))
	}
	return t
}

// Validate names the flags that are out of range or contradict each other.
func (t Training) Validate() error {
	err := t.Params.Validate()
	for _, name := range t.Categorical {
		if slices.ContainsFunc(t.Ignore, func(other string) bool { return frame.Key(other) == frame.Key(name) }) {
			err = errors.Join(err, fmt.Errorf("%q is in --ignore and in --categorical, which would show its values to the other parties; remove it from one", name))
		}
	}
	return err
}

// Run joins the other parties, trains with them, and writes the model, the run record and a summary.
// The rank is what the settings say that this party will have, or negative if they do not.
func (t Training) Run(ctx context.Context, rank int, connect func() (*communicator.Comm, error)) error {
	// Before joining, a wrong path costs the others nothing: they wait for this party to start again.
	trial := t
	if rank >= 0 {
		trial = t.ForRank(rank)
	}
	if err := trial.tryPaths(max(rank, 0)); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	joined := make(chan struct{})
	early := t.readAhead(ctx, joined)
	comm, err := connect()
	close(joined)
	if err != nil {
		return err
	}
	return cmp.Or(t.ForRank(comm.Rank()).train(ctx, comm, early), comm.Close())
}

func (t Training) train(ctx context.Context, comm *communicator.Comm, early func() rows) error {
	started := time.Now()
	read := rows{err: t.tryPaths(comm.Rank())}
	switch {
	case read.err != nil:
	case early != nil:
		read = early()
	default:
		read = t.read(ctx)
	}
	if read.err != nil {
		err := aggregate.New(comm).Fail(read.err)
		if comm.Size() > 1 {
			err = fmt.Errorf("%s cannot start: %w", comm.Describe(comm.Rank()), err)
		}
		return err
	}
	for _, warning := range t.warnings(read.data) {
		say(t.Log, "warning: %s\n", warning)
	}

	var warnings []string
	o := options{threads: t.Threads, checkpoint: t.Checkpoint}
	progress := newProgress(t.Log, t.Rounds)
	o.warn = func(warning string) {
		progress.close()
		say(t.Log, "warning: %s\n", warning)
		warnings = append(warnings, warning)
	}
	if !t.Quiet {
		o.note = func(note string) { say(t.Log, "%s\n", note) }
		o.progress = progress.update
	}
	result, err := fit(ctx, comm, read.data.data, read.data.params, o)
	progress.close()
	record := t.record(comm, read, result, started)
	record.Warnings = warnings
	if err == nil {
		record.addResult(t.Model, result)
		err = t.writeModel(result.File, comm.Size())
	}
	if err != nil {
		t.recordFailure(comm, record, err, started)
		return err
	}
	recordFile := t.recordFile(comm.Rank(), "")
	if err := record.write(recordFile); err != nil {
		return fmt.Errorf("the model is in %s, but its run record cannot be written: %w", t.Model, err)
	}
	summary := warningList(warnings)
	if !t.Quiet || comm.Rank() == 0 {
		summary = t.summary(result, recordFile.path) + summary
	}
	_, err = io.WriteString(t.Out, summary)
	return err
}

func (t Training) writeModel(content []byte, parties int) error {
	err := t.modelFile().write(content)
	switch {
	case err == nil:
		return nil
	case parties > 1:
		return fmt.Errorf("cannot write the model: %w; copy it from another party, which has the same one", err)
	}
	return fmt.Errorf("cannot write the model: %w; correct that, and train again", err)
}

// recordFailure writes a record too, since what has left the site counts for its auditors, model or not.
func (t Training) recordFailure(comm *communicator.Comm, r *record, cause error, started time.Time) {
	if comm.Size() == 1 {
		return
	}
	r.Failure = cause.Error()
	err := r.write(t.recordFile(comm.Rank(), ".failed-"+started.UTC().Format("20060102T150405.000Z")))
	if err != nil {
		say(t.Log, "warning: the failed run's record cannot be written: %v\n", err)
	}
}

// say writes to a log or a buffer, where there is nothing to do about an error.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
