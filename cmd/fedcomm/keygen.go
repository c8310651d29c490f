package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

func init() { commands = append(commands, keygenCommand) }

func keygenCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "keygen NAME",
		Short: "Make the key pair of a party or a hub",
		Long: `Make the key pair of a party or a hub. NAME.key stays on this machine. NAME.pub goes
to whoever makes the roster. Other parties will see NAME in their logs.`,
		Example: "  fedcomm keygen st-marys",
		Args:    oneArgument("one name without spaces, such as st-marys"),
		RunE: func(cmd *cobra.Command, args []string) error {
			member, err := roster.Generate(dir, args[0])
			if err != nil {
				return err
			}
			private, public := roster.KeyFiles(dir, member.Name)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Private key: %s (keep it on this machine)\nPublic key:  %s (send it to whoever makes the roster)\nKey fingerprint: %s\n",
				private, public, member.Fingerprint())
			return err
		},
	}
	cmd.Flags().StringVar(&dir, "dir", ".", "`FOLDER` for NAME.key and NAME.pub")
	return cmd
}
