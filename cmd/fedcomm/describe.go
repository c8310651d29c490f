package main

import (
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
)

func init() { commands = append(commands, describeCommand) }

func describeCommand() *cobra.Command {
	t := newTraining()
	var description training.Description
	cmd := &cobra.Command{
		Use:   "describe --data FILE [--by COLUMN] [flags] [SETTING=VALUE...]",
		Short: "Describe all parties' rows in one table, from sums",
		Long: `Describe all parties' rows in one table, from sums: the rows, and for each column the
missing values, the mean, standard deviation and quartiles, or the rows of each category.
This party's own figures stand beside them. No count from 1 to 9 is shown.

The words in a column stay here unless --categorical, --by or the schema names it.
With --epsilon, every figure has noise, and this party's own are left out.`,
		Example: "  fedcomm describe --data site.csv --by diagnosis --categorical sex --ignore patient_id",
		Args:    onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			t.Task = description
			if err := prepare(cmd, &t, args); err != nil {
				return err
			}
			return runTask(cmd, t, args)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	dataFlags(cmd, &t.Data, &t.Reading)
	f.StringVar(&description.By, "by", "", "`COLUMN` whose values each get a column of the table")
	parameterFlags(cmd, &t, training.DescribeParameters...)
	ledgerFlags(cmd, &t)
	f.BoolVar(&t.JSON, "json", false, "print one JSON object")
	taskFlags(cmd, &t)
	return cmd
}
