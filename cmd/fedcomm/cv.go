package main

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
)

func init() { commands = append(commands, cvCommand) }

func cvCommand() *cobra.Command {
	t := newTraining()
	var search training.Search
	cmd := &cobra.Command{
		Use:   "cv --data FILE --label COLUMN [flags] [SETTING=VALUE...]",
		Short: "Cross-validate on all parties' rows, and find the best flags",
		Long: `Divide all parties' rows into folds, and measure each combination of the --grid values
on every fold with a model trained on the others. All of those models train at once,
and share each round trip. With --model, the best is then trained on all rows.

With --early-stopping, a candidate keeps the round at which its mean loss over the folds is lowest.`,
		Example: `  fedcomm cv --data site.csv --label diagnosis --grid max-depth=2,3,4 --grid learning-rate=0.05,0.1 --model best.json
  fedcomm cv --data site.csv --label diagnosis --leave-site-out`,
		Args: onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			t.Task = search
			if err := prepare(cmd, &t, args); err != nil {
				return err
			}
			runtime.GOMAXPROCS(t.Threads) // each model has a goroutine
			return runTask(cmd, t, args)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	dataFlags(cmd, &t.Data, &t.Reading)
	f.IntVar(&search.Folds, "folds", 5, "number of folds")
	f.StringArrayVar(&search.Grid, "grid", nil, "try each of a flag's values, as `NAME=A,B,C`; may be repeated")
	f.StringVar(&search.Group, "group", "", "`COLUMN`, such as a patient's id, whose equal values keep rows in one fold; it is never sent")
	f.BoolVar(&search.LeaveSiteOut, "leave-site-out", false, "make each party's rows a fold, which shows its sums to the others")
	f.StringVar(&t.Model, "model", "", "`FILE` for the best candidate's model, trained on all rows; all parties or none must give this")
	f.BoolVar(&t.JSON, "json", false, "print one JSON object")
	taskFlags(cmd, &t)
	allowReportFlag(cmd, &t)
	parameterFlags(cmd, &t)
	for _, name := range []string{"epsilon", "delta", "colluders"} {
		f.Lookup(name).Hidden = true // they are here only to be refused with the reason
	}
	cmd.MarkFlagsMutuallyExclusive("folds", "leave-site-out")
	cobra.CheckErr(cmd.MarkFlagRequired("label"))
	return cmd
}
