package main

import (
	"cmp"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/version"
)

func init() { commands = append(commands, trainCommand) }

func trainCommand() *cobra.Command {
	t := training.Training{Params: boost.Defaults(), Version: version.String()}
	var check bool
	cmd := &cobra.Command{
		Use:   "train --data FILE --label COLUMN --model OUT.json [flags] [SETTING=VALUE...]",
		Short: "Train boosted trees on this party's rows, together with the other parties",
		Long: `Train boosted trees on this party's rows, together with the other parties. Every
party ends with the same model, in XGBoost's JSON format. With no communicator
set, this trains alone.

Every column but the label, the weight and those in --ignore is a feature. Parties
must have the same features and give the same flags, apart from paths, --ignore,
--decimal and --threads. {rank} in a path becomes this party's rank.`,
		Example: `  fedcomm train --data site.csv --label diagnosis --check
  fedcomm train --data site.csv --valid held-out.csv --label diagnosis --early-stopping 10 --model model.json`,
		Args: onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := t.Validate(); err != nil {
				return usageError{err}
			}
			t.Out, t.Log, t.Quiet = cmd.OutOrStdout(), cmd.ErrOrStderr(), quiet(args)
			if check {
				values, err := resolve(args)
				if err != nil {
					return err
				}
				rank, _ := strconv.Atoi(cmp.Or(values[settings.Rank].Text, "0")) // resolve has checked it
				return t.ForRank(rank).Check(cmd.Context())
			}
			if t.Model == "" {
				return usagef("give the file to write with --model, or use --check")
			}
			debug.SetGCPercent(20) // the heap is large arrays without pointers, so collecting often costs little
			return t.Run(cmd.Context(), func() (*communicator.Comm, error) { return connect(cmd, args) })
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	dataFlags(cmd, &t.Data, &t.Decimal, &t.Threads)
	f.StringVar(&t.Label, "label", "", "`COLUMN` to predict")
	f.StringVar(&t.Model, "model", "", "`FILE` to write the model to")
	f.BoolVar(&check, "check", false, "report what the data holds and what would be shared, and connect to nobody")
	f.StringVar(&t.Valid, "valid", "", "`FILE` of held-out rows for the global metrics")
	f.StringSliceVar(&t.Ignore, "ignore", nil, "`COLUMNS` not to read, separated by commas")
	f.StringSliceVar(&t.Categorical, "categorical", nil, "`COLUMNS` that hold categories, whose names the other parties will see")
	f.StringVar(&t.Weight, "weight", "", "`COLUMN` of row weights")
	f.StringVar((*string)(&t.Objective), "objective", "", "binary, multiclass or regression (default: inferred from all parties' labels)")
	f.StringVar(&t.PositiveClass, "positive-class", "", "the `LABEL` whose probability a binary model gives (default: the last in sorted order)")
	f.IntVar(&t.Rounds, "rounds", t.Rounds, "boosting rounds")
	f.IntVar(&t.EarlyStopping, "early-stopping", 0, "stop after `N` rounds with no lower validation loss, and keep the best round")
	f.IntVar(&t.MaxDepth, "max-depth", t.MaxDepth, "depth of each tree")
	f.Float64Var(&t.LearningRate, "learning-rate", t.LearningRate, "factor on each leaf's value")
	f.Float64Var(&t.Lambda, "lambda", t.Lambda, "L2 penalty on leaf values")
	f.Float64Var(&t.MinChildWeight, "min-child-weight", t.MinChildWeight, "least sum of hessians in a leaf")
	f.IntVar(&t.MinLeafRows, "min-leaf-rows", t.MinLeafRows, "fewest rows in a leaf, over all parties")
	f.IntVar(&t.MaxBins, "max-bins", t.MaxBins, "most bins for a numeric feature")
	f.Float64Var(&t.Subsample, "subsample", t.Subsample, "share of the rows that each round learns from")
	f.Float64Var(&t.Colsample, "colsample", t.Colsample, "share of the features that each tree may use")
	f.Int64Var(&t.Seed, "seed", 0, "seed of --subsample and --colsample")
	f.StringVar(&t.Checkpoint, "checkpoint", "", "`DIR` in which to keep the rounds so far, and from which to resume")
	cobra.CheckErr(cmp.Or(
		cmd.MarkFlagRequired("label"),
		cmd.MarkFlagDirname("checkpoint"),
		cmd.RegisterFlagCompletionFunc("objective", cobra.FixedCompletions([]string{"binary", "multiclass", "regression"}, cobra.ShellCompDirectiveNoFileComp)),
	))
	return cmd
}
