package main

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/plugincheck"
	"github.com/fedcomm/fedcomm/communicator/commtest"
)

func checkCommand() *cobra.Command {
	var launcher, pattern string
	cmd := &cobra.Command{
		Use:   "check NAME [SETTING=VALUE...]",
		Short: "Run the conformance suite on a plugin",
		Long: `Run the conformance suite on the plugin that COMMUNICATOR=NAME would start. Each case is
a job of up to 7 ranks on this machine, whose plugins it may kill or freeze. Ranks get a
loopback address and a token. In a setting, {dir} is an empty folder that they share.`,
		Example: "  fedcomm plugins check tcp\n  fedcomm plugins check mpi --launcher 'mpirun --oversubscribe -n {size}'",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || strings.ContainsAny(args[0], "=/") || strings.EqualFold(args[0], "local") {
				return errors.New("give a plugin's name first, as `fedcomm plugins` lists it; its folder goes in communicator_plugin_path=")
			}
			return onlySettings(cmd, args[1:])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			wanted, err := regexp.Compile(pattern)
			if err != nil {
				return usagef("--run: %w", err)
			}
			cases := slices.DeleteFunc(commtest.Cases(), func(c commtest.Case) bool { return !wanted.MatchString(c.Name) })
			if len(cases) == 0 {
				return usagef("no case matches %q; leave --run out to see them all", pattern)
			}
			if launcher != "" && !strings.Contains(launcher, "{size}") {
				return usagef("--launcher lacks {size}; put it where the number of ranks goes")
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			return plugincheck.Check{
				Name: strings.ToLower(args[0]), Args: args[1:], Launcher: strings.Fields(launcher), StandIn: []string{self, "plugins", "stand-in"},
			}.Run(cmd.Context(), cases, cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&launcher, "launcher", "", "a command that starts {size} ranks, if the plugin needs one")
	cmd.Flags().StringVar(&pattern, "run", "", "run only the cases that match this regular expression")
	return cmd
}

func standInCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stand-in SOCKET", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return plugincheck.StandIn(args[0]) },
	}
}
