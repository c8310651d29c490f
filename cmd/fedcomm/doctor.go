package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/doctor"
)

func init() { commands = append(commands, doctorCommand) }

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [SETTING=VALUE...]",
		Short: "Check this party's settings, plugin, key and way to the hub",
		Long: `Check what a joint run needs from this machine, and say how to fix what fails. Run it
with the trainer's settings. It prints each setting and where it came from, and starts
the plugin. Under federated it checks the key against the roster, and times a round
trip to the hub. Under tcp it opens this rank's port, and proves the token to rank 0.
Where there is a GPU, it says what calls on device memory would use, and why.
For that it takes some of the GPU's memory for a moment.

It joins no job, so it is safe while one runs. It prints no secret.`,
		Example: "  COMMUNICATOR=federated COMMUNICATOR_ROSTER=roster.json COMMUNICATOR_KEY=st-marys.key fedcomm doctor",
		Args:    onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			return doctor.Run(cmd.Context(), cmd.OutOrStdout(), args, os.Environ())
		},
	}
}
