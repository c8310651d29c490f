package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
)

func init() { commands = append(commands, ledgerCommand) }

func ledgerCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ledger FILE",
		Short: "Show the private runs in a ledger, and their total epsilon",
		Long: `Show the runs in a privacy ledger, and the guarantee that holds for a row that was in all
of them. That total is stated at the smallest delta of any run, and at most at 1e-5.`,
		Example: "  fedcomm ledger cohort.ledger",
		Args:    oneArgument("the ledger's file, which a private run names when it ends"),
		RunE: func(cmd *cobra.Command, args []string) error {
			entries, err := ledger.Read(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"runs": entries.Runs(), "total": entries.Total()})
			}
			_, err = io.WriteString(cmd.OutOrStdout(), entries.Table())
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
