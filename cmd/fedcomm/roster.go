package main

import (
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

func init() { commands = append(commands, rosterCommand) }

func rosterCommand() *cobra.Command {
	var address, hubFile, out, show string
	cmd := &cobra.Command{
		Use:   "roster --address HOST:PORT --hub HUB.pub --out FILE PARTY.pub...",
		Short: "List a federation's public keys in a roster",
		Long: `List a federation's public keys in a roster, for the hub and every party to use. A
party's rank is its place in the list. Have everyone compare the roster's fingerprint,
by another route than the one that brought the file.`,
		Example: `  fedcomm roster --address hub.example.org:9091 --hub hub.pub --out roster.json st-marys.pub general.pub
  fedcomm roster --show roster.json`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var r *roster.Roster
			switch {
			case show != "" && len(args) == 0 && cmd.Flags().NFlag() == 1:
				r, err = roster.Load(show)
			case show != "" || address == "" || hubFile == "" || len(args) == 0:
				return usagef("give --address, --hub and each party's .pub file, or else --show alone")
			default:
				r, err = roster.Assemble(address, hubFile, args)
				if err == nil {
					err = r.Save(out)
				}
			}
			if err != nil {
				return err
			}
			return r.Print(cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&address, "address", "", "`HOST:PORT` at which parties reach the hub")
	cmd.Flags().StringVar(&hubFile, "hub", "", "the hub's public key `FILE`")
	cmd.Flags().StringVar(&out, "out", "roster.json", "`FILE` for the roster")
	cmd.Flags().StringVar(&show, "show", "", "print this roster `FILE` and its fingerprint")
	return cmd
}
