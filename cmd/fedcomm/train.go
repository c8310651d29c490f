package main

import (
	"cmp"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
)

func init() { commands = append(commands, trainCommand) }

func trainCommand() *cobra.Command {
	t := newTraining()
	var check bool
	cmd := &cobra.Command{
		Use:   "train --data FILE --label COLUMN --model OUT.json [flags] [SETTING=VALUE...]",
		Short: "Train boosted trees together with the other parties",
		Long: `Train boosted trees on this party's rows, together with the other parties. Every
party ends with the same model, in XGBoost's JSON format. With no communicator
set, this trains alone.

Every column but the label, the weight and those in --ignore is a feature, or with
--schema, every column that it lists. Parties must have the same features and give
the same flags, apart from paths, --threads and those that say how to read a file.
{rank} in a path becomes this party's rank.`,
		Example: `  fedcomm train --data site.csv --label diagnosis --check
  fedcomm train --data site.csv --valid held-out.csv --label diagnosis --early-stopping 10 --model model.json
  fedcomm train --data site.csv --label diagnosis --schema study.toml --epsilon 1 --ledger site.ledger --model model.json`,
		Args: onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := prepare(cmd, &t, args); err != nil {
				return err
			}
			if check {
				values, err := resolve(args)
				if err != nil {
					return err
				}
				rank, _ := strconv.Atoi(cmp.Or(values[settings.Rank].Text, "0")) // resolve has checked it
				return t.ForRank(rank).Check(cmd.Context(), company(values))
			}
			if t.Model == "" {
				return usagef("give the file to write with --model, or use --check")
			}
			return runTask(cmd, t, args)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	dataFlags(cmd, &t.Data, &t.Reading)
	f.StringVar(&t.Model, "model", "", "`FILE` for the model")
	f.BoolVar(&check, "check", false, "report what the data holds and what would be shared, without connecting")
	f.StringVar(&t.Valid, "valid", "", "`FILE` of held-out rows; the metrics pool those of all parties")
	taskFlags(cmd, &t)
	allowReportFlag(cmd, &t)
	parameterFlags(cmd, &t)
	ledgerFlags(cmd, &t)
	f.StringVar(&t.Checkpoint, "checkpoint", "", "`FOLDER` that keeps finished rounds, so that training can resume")
	cobra.CheckErr(cmp.Or(cmd.MarkFlagRequired("label"), cmd.MarkFlagDirname("checkpoint")))
	return cmd
}

// company reads from the settings who this party would train with. If they cannot tell, it is alone.
func company(values settings.Values) training.Company {
	c := training.Company{Parties: values.Int(settings.WorldSize, 1)}
	if values[settings.Type].Text != "federated" {
		return c
	}
	c.Masked = values["COMMUNICATOR_SECURE_AGGREGATION"].Text != "off"
	id, _, err := roster.FromSettings(values.Texts(), -1, 0)
	if err == nil {
		c.Parties = len(id.Parties())
	}
	return c
}
