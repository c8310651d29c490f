// Command fedcomm trains boosted trees across parties, and runs the hub between them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/child"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/submit"
	"github.com/fedcomm/fedcomm/internal/launch"
	"github.com/fedcomm/fedcomm/internal/version"
)

// commands lists the subcommands. Each file adds its own from an init function.
var commands []func() *cobra.Command

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := &cobra.Command{
		Use:           "fedcomm",
		Short:         "Train gradient-boosted trees across parties that do not pool their rows",
		Example:       "  fedcomm run -n 3 train --data examples/data/site-{rank}.csv --label diagnosis --model model.json",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(suggestFlag)
	// Whatever fails before a command starts to run is wrong usage.
	running := false
	for _, build := range commands {
		top := build()
		for _, cmd := range append([]*cobra.Command{top}, top.Commands()...) {
			if run := cmd.RunE; run != nil {
				cmd.RunE = func(cmd *cobra.Command, args []string) error {
					running = true
					return run(cmd, args)
				}
			}
		}
		root.AddCommand(top)
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return
	}
	_, misused := errors.AsType[usageError](err)
	if misused || !running {
		fmt.Fprintf(os.Stderr, "fedcomm: %v\nRun `%s --help` for usage.\n", err, cmd.CommandPath())
		launch.Report(err)
		os.Exit(2)
	}
	fmt.Fprintf(os.Stderr, "fedcomm: %v\n", err)
	launch.Report(err)
	if failure, ok := errors.AsType[*launch.Failure](err); ok && failure.Usage {
		os.Exit(2)
	}
	if _, refused := errors.AsType[*submit.RefusedError](err); refused {
		os.Exit(3)
	}
	os.Exit(child.ExitStatus(ctx, err))
}

// usageError marks an error as wrong usage, for exit status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// oneArgument says what is wanted, where cobra would only count the arguments.
func oneArgument(wanted string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usagef("give %s", wanted)
		}
		return nil
	}
}
