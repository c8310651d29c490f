package main

import (
	"cmp"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/datafile"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/version"
)

func init() { commands = append(commands, trainCommand) }

func trainCommand() *cobra.Command {
	t := training.Training{Params: params.Defaults(), Version: version.String()}
	t.Spell = training.Flag
	var check bool
	cmd := &cobra.Command{
		Use:   "train --data FILE --label COLUMN --model OUT.json [flags] [SETTING=VALUE...]",
		Short: "Train boosted trees on this party's rows, together with the other parties",
		Long: `Train boosted trees on this party's rows, together with the other parties. Every
party ends with the same model, in XGBoost's JSON format. With no communicator
set, this trains alone.

Every column but the label, the weight and those in --ignore is a feature, or with
--schema, every column that it lists. Parties must have the same features and give
the same flags, apart from paths, --threads and those that say how to read a file.
{rank} in a path becomes this party's rank.`,
		Example: `  fedcomm train --data site.csv --label diagnosis --check
  fedcomm train --data site.csv --valid held-out.csv --label diagnosis --early-stopping 10 --model model.json`,
		Args: onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			t.PositiveClass = cmp.Or(datafile.Name(t.PositiveClass), t.PositiveClass) // as a cell would be read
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
			return t.Run(cmd.Context(), expectedRank(args), func() (*communicator.Comm, error) { return connect(cmd, args) })
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	dataFlags(cmd, &t.Data, &t.Reading)
	f.StringVar(&t.Model, "model", "", "`FILE` to write the model to")
	f.BoolVar(&check, "check", false, "report what the data holds and what would be shared, and connect to nobody")
	f.StringVar(&t.Valid, "valid", "", "`FILE` of held-out rows for the global metrics")
	f.StringSliceVar(&t.Ignore, "ignore", nil, "`COLUMNS` not to read, separated by commas")
	parameterFlags(cmd, &t)
	f.StringVar(&t.Checkpoint, "checkpoint", "", "`DIR` in which to keep the rounds so far, and from which to resume")
	cobra.CheckErr(cmp.Or(cmd.MarkFlagRequired("label"), cmd.MarkFlagDirname("checkpoint")))
	return cmd
}
