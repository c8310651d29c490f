package main

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/internal/launch"
)

func init() { commands = append(commands, runCommand) }

// mostRanks keeps a slip of the finger from starting thousands of processes.
const mostRanks = 256

func runCommand() *cobra.Command {
	job := launch.Job{Stdout: os.Stdout, Stderr: os.Stderr}
	cmd := &cobra.Command{
		Use:   "run -n N [--] COMMAND...",
		Short: "Run N ranks of a command on this machine",
		Long: `Run N ranks of a command on this machine. COMMAND is one of fedcomm's own, such as
train or bench, or any program. {rank} in its arguments becomes each rank's number.

COMMUNICATOR defaults to federated, with throwaway keys and a hub inside this process.
Rank 0's standard output passes through untouched; other output goes to standard error,
marked with its rank. When one rank fails, all are stopped.`,
		Example: `  fedcomm run -n 3 train --data site-{rank}.csv --label diagnosis --model model.json
  COMMUNICATOR=tcp fedcomm run -n 4 -- ./my-trainer --shard {rank}`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if job.Ranks < 1 || job.Ranks > mostRanks {
				return usagef("give the number of ranks with -n, from 1 to %d, before the command", mostRanks)
			}
			if len(args) == 0 {
				return usagef("give the command that each rank runs, such as train")
			}
			job.Command = args
			job.Own = slices.ContainsFunc(cmd.Root().Commands(), func(c *cobra.Command) bool { return c.Name() == args[0] })
			if job.Own {
				// Help and wrong usage would otherwise be printed once for each rank.
				own, rest, _ := cmd.Root().Find(args)
				own.InitDefaultHelpFlag()
				if err := own.ParseFlags(rest); err != nil {
					return usagef("%s: %w", args[0], err)
				}
				if help, _ := own.Flags().GetBool("help"); help {
					return own.Help()
				}
				if err := own.ValidateRequiredFlags(); err != nil {
					return usagef("%s: %w", args[0], err)
				}
				if data, _ := own.Flags().GetString("data"); own.Flag("record") != nil && job.Ranks > 1 && !strings.Contains(data, "{rank}") {
					return usagef("all %d ranks would read %s, so each row would count %[1]d times; put {rank} in --data to give each its own file", job.Ranks, data)
				}
				// These files differ between ranks, so one name is rank 0's.
				for _, name := range []string{"report", "record"} {
					path, _ := own.Flags().GetString(name)
					if path != "" && !strings.Contains(path, "{rank}") {
						job.AfterRank0 = append(job.AfterRank0, "--"+name+"=")
					}
				}
				if own.Flag("allow-report") != nil {
					job.AfterRank0 = append(job.AfterRank0, "--allow-report") // one user has given all ranks' flags
				}
			}
			job.Settings, err = resolve(args)
			if err != nil {
				return err
			}
			return job.Run(cmd.Context())
		},
	}
	cmd.Flags().IntVarP(&job.Ranks, "world-size", "n", 0, "number of ranks")
	cmd.Flags().SetInterspersed(false)
	return cmd
}
