package main

import (
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
)

func init() { commands = append(commands, evaluateCommand) }

func evaluateCommand() *cobra.Command {
	var s training.Scoring
	var label, weight string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "evaluate --model FILE --data FILE [flags]",
		Short: "Measure a model on this party's own rows",
		Long: `Measure a model on this party's own rows, without connecting to anyone. To see whether
joining helped, evaluate the joint model and one trained alone on the same held-out file.`,
		Example: "  fedcomm evaluate --model model.json --data held-out.csv",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.Evaluate(cmd.Context(), label, weight, asJSON) },
	}
	scoringFlags(cmd, &s)
	cmd.Flags().StringVar(&label, "label", "", "`COLUMN` of true labels (default: as in training)")
	cmd.Flags().StringVar(&weight, "weight", "", "`COLUMN` of row weights")
	cmd.Flags().StringVar(&s.Event, "event", "", "`COLUMN` of a cox model's events (default: as in training)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
