// Package training is what a data scientist does with one party's files: check and describe them, train, cross-validate, predict and evaluate.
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

	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/private"
)

// Training is one party's run of fedcomm train, cv or describe. In every path, {rank} stands for its rank.
type Training struct {
	Source
	params.Params
	Task Task // nil is training
	// The paths to write. Each may be empty.
	Model, Checkpoint, Report, Record string
	AllowReport                       bool // sends the sums for another party's report
	Version                           string
	Ledger                            ledger.Ledger // for a private run; its path may be empty
	Given                             []string      // the flags that the user gave, even at their default values

	Out, Log io.Writer
	JSON     bool
	// Quiet prints no progress, and leaves a summary that is the same everywhere to rank 0.
	Quiet bool
	// Merged says that all ranks' output goes to one place, so that only rank 0 prints a result.
	Merged bool

	checking bool // nothing is to be written
	samePath bool // one launcher has started all ranks, and the path of the rows does not name the rank
	started  time.Time
	spent    *spending // filled in by a private run
}

// A Task is what differs between the commands.
type Task interface {
	command() string
	// flags are the command's own, for the run record.
	flags() map[string]string
	load(ctx context.Context, t Training) (*loaded, error)
	run(ctx context.Context, t Training, agg *aggregate.Aggregator, files *loaded, o job.Options) (*job.Result, error)
	summary(t Training, r *job.Result) string
	json(t Training, r *job.Result) any
}

func (t Training) task() Task {
	description, describes := t.Task.(Description)
	switch {
	case t.Private() && describes:
		return privateDescription{description}
	case t.Private() && t.Task == nil:
		return privateTraining{}
	}
	return cmp.Or[Task](t.Task, train{})
}

func (t Training) gave(flag string) bool { return slices.Contains(t.Given, flag) }

// ForRank replaces {rank} in the paths.
func (t Training) ForRank(rank int) Training {
	for _, path := range append(t.inputs(), &t.Model, &t.Checkpoint, &t.Report, &t.Record, &t.Ledger.Path) {
		*path = strings.ReplaceAll(*path, "{rank}", strconv.Itoa(rank))
	}
	return t
}

// Validate names the flags that are out of range or contradict each other.
func (t Training) Validate() error {
	shown, flag := t.Categorical, "--categorical"
	description, describes := t.Task.(Description)
	search, searches := t.Task.(Search)
	var err error
	switch {
	case t.AsksForPrivacy(t.Given):
		err = t.validatePrivate()
	case t.gave("ledger") || t.gave("budget"):
		err = errors.New("--ledger and --budget need --epsilon, without which a run shares exact sums that no budget can cover")
	case searches:
		err = search.Validate(t.Params)
	case !describes:
		err = t.Params.Validate()
	}
	if describes {
		shown, flag = append(slices.Clip(shown), description.By), "--categorical or --by"
	}
	for _, name := range shown {
		if slices.ContainsFunc(t.Ignore, func(other string) bool { return frame.Key(other) == frame.Key(name) }) {
			err = errors.Join(err, fmt.Errorf("%q is in --ignore and in %s, which would show its values to the other parties; remove it from one", name, flag))
		}
	}
	return err
}

// Run joins the other parties, does the task with them, and writes its files and a summary.
// The rank is what the settings say that this party will have, or negative if they do not.
func (t Training) Run(ctx context.Context, rank int, connect func() (*communicator.Comm, error)) error {
	// Before joining, a wrong path costs the others nothing: they wait for this party to start again.
	t.started = time.Now()
	t.samePath = t.Merged && !strings.Contains(t.Data, "{rank}")
	trial := t
	if rank >= 0 {
		trial = t.ForRank(rank)
	}
	if err := trial.tryPaths(max(rank, 0), 1); err != nil {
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
	return cmp.Or(t.ForRank(comm.Rank()).runJoined(ctx, comm, early), comm.Close())
}

func (t Training) runJoined(ctx context.Context, comm *communicator.Comm, early func() rows) error {
	t.started, t.spent = time.Now(), new(spending)
	agg := aggregate.New(comm)
	read := rows{err: t.tryPaths(comm.Rank(), comm.Size())}
	switch {
	case read.err != nil:
	case early != nil:
		read = early()
	default:
		read = t.read(ctx)
	}
	if read.err != nil {
		return t.cannotStart(agg, read.err)
	}
	for _, warning := range t.warnings(read.data) {
		say(t.Log, "warning: %s\n", warning)
	}

	listener := &listener{log: t.Log, progress: newProgress(t.Log, t.Rounds), printed: t.started}
	result, err := t.task().run(ctx, t, agg, read.data, listener.options(t))
	listener.progress.close()
	record := t.record(comm, read, result, agg.Traffic())
	record.Warnings = listener.warnings
	if err == nil {
		record.addResult(t.Model, result, agg.Traffic())
		err = t.writeModel(result, comm.Size())
	}
	if err != nil {
		t.recordFailure(comm, record, err)
		return err
	}
	return t.publish(comm, result, record)
}

func (t Training) cannotStart(agg *aggregate.Aggregator, err error) error {
	if t.Private() {
		err = private.CannotStart(agg, err)
	} else {
		err = agg.Fail(err)
	}
	if agg.Parties() == 1 {
		return err
	}
	return fmt.Errorf("%s cannot start: %w", agg.Describe(agg.Rank()), err)
}

// recordFailure writes a record too, since what has left the site counts for its auditors, model or not.
func (t Training) recordFailure(comm *communicator.Comm, r *record, cause error) {
	if comm.Size() == 1 {
		return
	}
	r.Failure = cause.Error()
	content, err := r.encode()
	if err == nil {
		err = t.recordFile(comm.Rank(), comm.Size(), ".failed-"+t.stamp()).write(content)
	}
	if err != nil {
		say(t.Log, "warning: the failed run's record cannot be written: %v\n", err)
	}
}

// say writes to a log or a buffer, where there is nothing to do about an error.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
