package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/pluginhost/lookup"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/version"
)

func init() { commands = append(commands, versionCommand, pluginsCommand, settingsTopic) }

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "fedcomm %s (plugin protocol %d, %s, %s/%s)\n",
				version.String(), channel.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

func pluginsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plugins [SETTING=VALUE...]", Short: "List the communicators that this machine has", Args: onlySettings,
		Long: "List the values that COMMUNICATOR can take, with the executable that would serve each\nand its checksum for COMMUNICATOR_PLUGIN_SHA256.",
		RunE: func(cmd *cobra.Command, args []string) error {
			values, err := resolve(args)
			if err != nil {
				return err
			}
			all := lookup.All(values, os.Environ())
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tFOUND\tEXECUTABLE\tSHA-256")
			for _, name := range lookup.Types(all) {
				p, ok := all[name]
				if !ok {
					fmt.Fprintf(table, "%s\tneeds no plugin\t-\t-\n", name)
					continue
				}
				sum, err := lookup.Checksum(p.Path)
				if err != nil {
					sum = err.Error()
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", name, p.Origin, p.Path, sum)
			}
			return table.Flush()
		},
	}
	cmd.AddCommand(checkCommand(), standInCommand())
	return cmd
}

func settingsTopic() *cobra.Command {
	text := "Give a setting in the environment (COMMUNICATOR_RANK=2) or as an argument\n(communicator_rank=2). An argument wins.\n"
	for _, s := range settings.Table {
		text += "\n" + s.Name
		if s.Alias != "" {
			text += " (or " + s.Alias + ")"
		}
		text += "\n    " + strings.ReplaceAll(s.Meaning, "`", "") + "\n"
	}
	return &cobra.Command{Use: "settings", Short: "The COMMUNICATOR settings", Long: text}
}
