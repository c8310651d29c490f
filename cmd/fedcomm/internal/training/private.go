package training

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/private"
)

// spending is what a private run has cost and found, for its summary, its record and its report.
type spending struct {
	private.Guarantee
	Ledger     string              `json:"ledger"`
	Total      ledger.Total        `json:"ledger_total"` // with this run; it has no runs until this one is in it
	Rows       int64               `json:"noisy_rows,omitempty"`
	Validation *private.Validation `json:"validation,omitempty"`
}

// validatePrivate is [Training.Validate] for a run that asks for privacy.
func (t Training) validatePrivate() error {
	problems := []error{t.Ledger.Validate()}
	refuse := func(wrong bool, problem string) {
		if wrong {
			problems = append(problems, errors.New(problem))
		}
	}
	switch t.Task.(type) {
	case Search:
		return errors.New("cv cannot be used with --epsilon, --delta or --colluders, since it shares exact sums; " +
			"train --epsilon needs no tuning, and with --valid it measures its model")
	case Description:
		problems = append(problems, t.ValidatePrivacy(t.Given...))
	default:
		problems = append(problems, t.ValidatePrivate(t.Given...))
	}
	refuse(t.SchemaFile == "", "--epsilon needs --schema, since the names of classes and categories must not come from the rows")
	refuse(t.Checkpoint != "", "--checkpoint cannot be used with --epsilon, since a private run is short and never repeats a release; leave it out")
	refuse(t.gave("budget") && t.Ledger.Budget == 0, "--budget 0 allows no run; leave it out for the ledger's own, if it has one")
	refuse(t.Ledger.Budget != 0 && t.Ledger.Path == "", "--budget needs --ledger, the file in which all runs on these rows are counted")
	return errors.Join(problems...)
}

// openLedger refuses a run that cannot be paid for, before the other parties have paid.
func (t Training) openLedger(ctx context.Context) (l ledger.Ledger, err error) {
	l = t.Ledger
	if l.Path == "" {
		l.Path, err = ledger.Default(os.Getenv("XDG_STATE_HOME"))
		if err != nil {
			return l, fmt.Errorf("%w; give --ledger", err)
		}
	}
	if !t.checking {
		if err := l.Prepare(ctx); err != nil {
			return l, err
		}
	}
	_, err = l.Fits(ctx, t.Epsilon, t.WithDefaults().Delta)
	return l, err
}

// spender returns the options of a private run, which write it in the ledger and in t.spent.
func (t Training) spender(ctx context.Context, agg *aggregate.Aggregator, l ledger.Ledger, o job.Options) private.Options {
	spend := func(g private.Guarantee) error {
		run := ledger.Entry{Purpose: t.task().command(), Label: t.Label, Files: []string{ledger.Absolute(t.Data)}}
		if t.Valid != "" {
			run.Files = append(run.Files, ledger.Absolute(t.Valid))
		}
		total, err := l.Charge(ctx, agg, g, run, o)
		*t.spent = spending{Guarantee: g, Ledger: l.Path, Total: total}
		return err
	}
	return private.Options{Threads: o.Threads, Spend: spend}
}

// privateTraining is the task of fedcomm train --epsilon.
type privateTraining struct{ train }

func (privateTraining) load(ctx context.Context, t Training) (*loaded, error) {
	t.rowByRow = true
	files, err := load(ctx, t.Source, t.Params)
	if err != nil {
		return nil, err
	}
	files.training, err = private.NewTraining(files.data, files.params)
	if err != nil {
		return nil, err
	}
	files.ledger, err = t.openLedger(ctx)
	return files, err
}

func (privateTraining) run(ctx context.Context, t Training, agg *aggregate.Aggregator, files *loaded, o job.Options) (*job.Result, error) {
	started, result := time.Now(), &job.Result{Params: files.params}
	for _, warning := range files.training.OwnWarnings() {
		say(t.Log, "warning: %s\n", warning)
	}
	r, err := files.training.Run(ctx, agg, t.spender(ctx, agg, files.ledger, o))
	if err != nil {
		return result, err
	}
	for _, warning := range r.Warnings {
		o.Warn(warning)
	}
	if t.Valid != "" && r.Validation == nil {
		o.Warn("the validation rows are too few to measure the model through the noise; without --valid at any party, training gets their share " +
			"of the budget, and fedcomm evaluate measures the model exactly, for this party's eyes only")
	}
	t.spent.Rows, t.spent.Validation = r.Rows, r.Validation
	result.Model = r.Model
	result.Trained = &job.Trained{RoundsRun: private.Rounds, Boosting: time.Since(started)}
	result.Trained.Result = boost.Result{Model: r.Model, File: r.File, Final: boost.Report{Rounds: private.Rounds}}
	return result, nil
}

func (privateTraining) summary(t Training, r *job.Result) string {
	var out strings.Builder
	say(&out, "Trained %d trees on about %d rows in %.1f s.\n", len(r.Model.Trees), t.spent.Rows, r.Trained.Boosting.Seconds())
	if t.spent.Validation != nil {
		say(&out, "\nvalid  %v\n", t.spent.Validation)
	}
	if report.Ranked(r.Model.Importance()) != nil {
		say(&out, "\n%s", importanceChart(r.Model))
	}
	return out.String() + "\n" + wrapped(t.spent.Statement)
}

// privateDescription is the task of fedcomm describe --epsilon.
type privateDescription struct{ Description }

func (d privateDescription) read(ctx context.Context, t Training) (_ *loaded, err error) {
	files := &loaded{params: t.Params}
	files.params.Schema, err = loadSchema(t.SchemaFile)
	if err != nil {
		return nil, err
	}
	files.train, err = t.readTable(ctx, t.Data, d.spec(t, files), files.params.Schema, "")
	return files, err
}

func (d privateDescription) load(ctx context.Context, t Training) (*loaded, error) {
	t.rowByRow = true
	files, err := d.read(ctx, t)
	if err != nil {
		return nil, err
	}
	files.description, err = private.NewDescription(files.train.Frame, d.By, files.params)
	if err != nil {
		return nil, err
	}
	files.ledger, err = t.openLedger(ctx)
	return files, err
}

func (privateDescription) run(ctx context.Context, t Training, agg *aggregate.Aggregator, files *loaded, o job.Options) (*job.Result, error) {
	table, err := files.description.Run(ctx, agg, t.spender(ctx, agg, files.ledger, o))
	if err != nil {
		return &job.Result{Params: files.params}, err
	}
	return &job.Result{Params: files.params, Cohort: table.Table}, nil
}

func (privateDescription) summary(t Training, r *job.Result) string {
	return report.NoisyCohort(r.Cohort).String() + "\n" + wrapped(t.spent.Statement)
}

func (privateDescription) json(t Training, r *job.Result) any {
	return private.Table{Table: r.Cohort, Privacy: t.spent.Guarantee}
}

// wrapped breaks a paragraph into lines for a terminal.
func wrapped(paragraph string) string {
	const width = 100
	var out strings.Builder
	line := ""
	for word := range strings.FieldsSeq(paragraph) {
		if line != "" && len(line)+len(word) >= width {
			say(&out, "%s\n", line)
			line = ""
		}
		line = strings.TrimSpace(line + " " + word)
	}
	return out.String() + line + "\n"
}
