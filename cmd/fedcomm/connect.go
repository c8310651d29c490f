package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// onlySettings is the Args check of commands that take settings such as communicator=tcp.
func onlySettings(_ *cobra.Command, args []string) error {
	for _, arg := range args {
		if !settings.IsArgument(arg) {
			return fmt.Errorf("unexpected argument %q; this command takes flags, and settings such as communicator=tcp", arg)
		}
	}
	return nil
}

func resolve(args []string) (settings.Values, error) {
	return settings.Resolve(settings.Sources{Args: args, Environment: os.Environ()})
}

// quiet reports whether the log level asks for warnings only, and so for no progress.
func quiet(args []string) bool {
	values, _ := resolve(args) // connect reports a bad setting
	if _, set := values[settings.LogLevel]; !set && values != nil {
		// A launcher merges its ranks' output, in which the others would repeat rank 0.
		launcher, _ := values.Inherit(os.Environ())
		return launcher != "" && values.Int(settings.Rank, 0) > 0
	}
	return hclog.LevelFromString(values[settings.LogLevel].Text) > hclog.Info
}

// expectedRank returns the rank that the settings give this process, or -1 if only joining can tell.
func expectedRank(args []string) int {
	values, err := resolve(args)
	if err != nil {
		return -1 // connect reports it
	}
	rank := values.Int(settings.Rank, -1)
	if values[settings.Type].Text == "federated" {
		id, _, err := roster.FromSettings(values.Texts(), rank, values.Int(settings.WorldSize, 0))
		if err != nil {
			return -1
		}
		return id.Rank
	}
	return rank
}

// connect joins the configured job. With no settings at all it works alone, and says so.
func connect(cmd *cobra.Command, args []string) (*communicator.Comm, error) {
	comm, err := factory.New(cmd.Context(), factory.WithArgs(args))
	if errors.Is(err, factory.ErrNotConfigured) {
		cmd.PrintErrln("COMMUNICATOR is not set, so this process trains alone, on its own rows.")
		return factory.New(cmd.Context(), factory.WithArgs(args), factory.WithSettings(map[string]string{settings.Type: "local"}))
	}
	return comm, err
}
