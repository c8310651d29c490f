package main

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/datafile"
	"github.com/fedcomm/fedcomm/internal/launch"
	"github.com/fedcomm/fedcomm/internal/version"
)

// This file has what train, cv and describe share.

func newTraining() training.Training {
	t := training.Training{Params: params.Defaults(), Version: version.String()}
	t.Spell = training.Flag
	return t
}

func taskFlags(cmd *cobra.Command, t *training.Training) {
	f := cmd.Flags()
	f.StringSliceVar(&t.Ignore, "ignore", nil, "`COLUMNS` not to read, separated by commas")
	f.StringVar(&t.Report, "report", "", "`FILE` for a report, in HTML")
	f.StringVar(&t.Record, "record", "", "`FILE` for the run record (default: beside the model or the report, or here)")
}

// allowReportFlag is for the commands whose report takes sums of its own.
func allowReportFlag(cmd *cobra.Command, t *training.Training) {
	cmd.Flags().BoolVar(&t.AllowReport, "allow-report", false, "send the further sums that another party's --report needs, without writing a report here")
}

func ledgerFlags(cmd *cobra.Command, t *training.Training) {
	f := cmd.Flags()
	f.StringVar(&t.Ledger.Path, "ledger", "", "`FILE` that adds up the --epsilon spent on these rows (default: this user's, in ~/.local/state/fedcomm)")
	f.Float64Var(&t.Ledger.Budget, "budget", 0, "refuse a run that would take the ledger's total past this `EPSILON`, which the ledger keeps for later runs")
}

// prepare checks the flags, and says where to print.
func prepare(cmd *cobra.Command, t *training.Training, args []string) error {
	t.PositiveClass = cmp.Or(datafile.Name(t.PositiveClass), t.PositiveClass) // as a cell would be read
	cmd.Flags().Visit(func(f *pflag.Flag) { t.Given = append(t.Given, f.Name) })
	if err := t.Validate(); err != nil {
		return usageError{err}
	}
	t.Out, t.Log = cmd.OutOrStdout(), cmd.ErrOrStderr()
	t.Quiet, t.Merged = quiet(args), launch.IsRank()
	if values, err := resolve(args); err == nil { // connect reports a bad setting
		launcher, _ := values.Inherit(os.Environ())
		t.Merged = t.Merged || launcher != ""
	}
	return nil
}

// parseOnly is the key of a context's *training.Training, which [runTask] fills in instead of running the task.
type parseOnly struct{}

// parseTask returns what train, cv or describe would do with these arguments.
func parseTask(name string, args []string) (t training.Training, err error) {
	cmd := map[string]func() *cobra.Command{"train": trainCommand, "cv": cvCommand, "describe": describeCommand}[name]()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(args)
	if err := cmd.ExecuteContext(context.WithValue(context.Background(), parseOnly{}, &t)); err != nil {
		return t, usageError{err}
	}
	return t, nil
}

func runTask(cmd *cobra.Command, t training.Training, args []string) error {
	if parsed, ok := cmd.Context().Value(parseOnly{}).(*training.Training); ok {
		*parsed = t
		return nil
	}
	// One model's heap is large arrays without pointers, so collecting often costs little. A search's is many small trees.
	if _, searches := t.Task.(training.Search); !searches {
		debug.SetGCPercent(20)
	}
	return t.Run(cmd.Context(), expectedRank(args), func() (*communicator.Comm, error) { return connect(cmd, args) })
}
