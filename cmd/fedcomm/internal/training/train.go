// Package training is what a data scientist does with one party's files: check them, train, predict and evaluate.
// It joins the table reader, the trainer and the model file, and owns everything that they print.
package training

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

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
	Threads    int
	Version    string

	Out, Log io.Writer
	// Quiet prints no progress, and leaves the summary, which is the same everywhere, to rank 0.
	Quiet bool
}

// ForRank replaces {rank} in the paths.
func (t Training) ForRank(rank int) Training {
	for _, path := range []*string{&t.Data, &t.Valid, &t.Model, &t.Checkpoint} {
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
func (t Training) Run(ctx context.Context, connect func() (*communicator.Comm, error)) error {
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
	destination, err := t.destination()
	var read rows
	if err == nil {
		if early == nil {
			read = t.read(ctx)
		} else {
			read = early()
		}
		err = read.err
	}
	if err != nil {
		err = aggregate.New(comm).Fail(err)
		if comm.Size() > 1 {
			err = fmt.Errorf("%s cannot start: %w", comm.Describe(comm.Rank()), err)
		}
		return err
	}
	data := read.data
	for _, warning := range t.warnings(data) {
		say(t.Log, "%s\n", warning)
	}

	o := options{threads: t.Threads, checkpoint: t.Checkpoint}
	progress := newProgress(t.Log, t.Rounds)
	if !t.Quiet {
		o.note = func(note string) { say(t.Log, "%s\n", note) }
		o.progress = progress.update
	}
	result, err := fit(ctx, comm, data.data, t.Params, o)
	progress.close()
	record := t.record(comm, data, result.traffic, started, read.took)
	if err != nil {
		if comm.Size() > 1 { // what has left the site counts for its auditors, model or not
			record.Failure = err.Error()
			if err := record.write(fmt.Sprintf("%s.rank-%d.failed-%s.record", t.Model, comm.Rank(), started.UTC().Format("20060102T150405.000Z"))); err != nil {
				say(t.Log, "warning: the failed run's record cannot be written: %v\n", err)
			}
		}
		return err
	}
	record.addResult(t.Model, result)

	if err := writeFile(destination, result.File); err != nil {
		return fmt.Errorf("cannot write the model; any other party has the same one: %w", err)
	}
	recordPath := fmt.Sprintf("%s.rank-%d.record", t.Model, comm.Rank())
	if err := record.write(recordPath); err != nil {
		return fmt.Errorf("the model is in %s, but its run record cannot be written: %w", t.Model, err)
	}
	if t.Quiet && comm.Rank() > 0 {
		return nil
	}
	_, err = io.WriteString(t.Out, t.summary(result, recordPath))
	return err
}

// destination returns the file that the model will replace. It fails now if writing would fail after the training.
func (t Training) destination() (string, error) {
	path := t.Model
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if existing, err := os.Stat(t.Model); err == nil {
		if !existing.Mode().IsRegular() {
			return "", fmt.Errorf("--model must name a file, and %s is not one", t.Model)
		}
		for _, input := range []string{t.Data, t.Valid} {
			if info, err := os.Stat(input); err == nil && os.SameFile(info, existing) {
				return "", fmt.Errorf("--model would overwrite the data in %s; choose another name", input)
			}
		}
	}
	trial, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return "", fmt.Errorf("cannot write --model %s: %w; create its folder, or choose another path", t.Model, errors.Unwrap(err))
	}
	return path, trial.Cleanup()
}

// writeFile replaces a file in one step, so several ranks may write the same one at once.
func writeFile(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o666, renameio.WithTempDir(filepath.Dir(path)))
}

// say writes to a log or a buffer, where there is nothing to do about an error.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
