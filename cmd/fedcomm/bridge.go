package main

import (
	"cmp"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/bridge/xgboost"
	"github.com/fedcomm/fedcomm/internal/settings"
)

func init() { commands = append(commands, bridgeCommand) }

func bridgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bridge xgboost [flags] [--] COMMAND...",
		Short: "Run a program whose unmodified XGBoost trains through the communicator",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("name the trainer: fedcomm bridge xgboost -- COMMAND")
		},
	}
	cmd.AddCommand(bridgeXGBoostCommand())
	return cmd
}

func bridgeXGBoostCommand() *cobra.Command {
	options := xgboost.Options{Output: os.Stdout}
	var key, cert, clientCert string
	cmd := &cobra.Command{
		Use:   "xgboost [flags] [SETTING=VALUE...] [--] COMMAND...",
		Short: "Run a program whose unmodified XGBoost trains through the communicator",
		Long: `Join the job, and run COMMAND with two ways for its XGBoost to reach the other ranks.

The federated route (the Linux wheels of 2.1 to 3.2): COMMAND initialises XGBoost's communicator
with dmlc_communicator=federated. XGBoost reads FEDERATED_SERVER_ADDRESS, FEDERATED_RANK and
FEDERATED_WORLD_SIZE itself. Secure aggregation masks its histograms.

The rabit route (any build from 2.1): COMMAND passes the variables DMLC_TRACKER_URI,
DMLC_TRACKER_PORT and DMLC_TIMEOUT to XGBoost's communicator, the last two as integers, and
DMLC_NCCL_PATH if it is set. Ring neighbours see partial sums.

On either route, XGBoost's sketches show real feature values to the other ranks, so in a federation
every party must consent. The bridge cannot compare the ranks' parameters or columns. In Python,
fedcomm.xgboost.CommunicatorContext() compares them, and sends only sums.

Build a QuantileDMatrix only after the communicator has started.`,
		Example: `  fedcomm bridge xgboost --allow-peer-visible -- python train.py
  fedcomm run -n 3 bridge xgboost --allow-peer-visible -- ./my-trainer site-{rank}.csv`,
		RunE: func(cmd *cobra.Command, command []string) (err error) {
			var args []string
			for len(command) > 0 && settings.IsArgument(command[0]) {
				args, command = append(args, command[0]), command[1:]
			}
			if len(command) > 0 && command[0] == "--" { // flag parsing stopped at the first setting
				command = command[1:]
			}
			if len(command) == 0 {
				return usagef("give the command that runs XGBoost, after --")
			}
			if key != "" {
				options.TLS, err = xgboost.ServerTLS(key, cert, clientCert)
				if err != nil {
					return err
				}
			}
			// XGBoost's certificate variables are for the command, and only if it is to use TLS.
			ours := slices.DeleteFunc(os.Environ(), settings.IsCertificateVariable)
			theirs := ours
			if options.TLS != nil {
				theirs = os.Environ()
			}
			comm, err := factory.New(cmd.Context(), factory.WithEnvironment(ours), factory.WithArgs(args))
			if err != nil {
				return err
			}
			b, err := xgboost.Start(cmd.Context(), comm, options)
			if err == nil {
				err = b.Run(command, slices.Clone(theirs))
			}
			return cmp.Or(err, comm.Close())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.AllowPeerVisible, "allow-peer-visible", false, "in a federation, let the other parties see real feature values, and partial sums on the rabit route")
	flags.StringVar(&options.Version, "xgboost-version", "", "the program's XGBoost `VERSION`, which all ranks must share")
	flags.StringVar(&options.Listen, "listen", "", "serve the federated route at `HOST:PORT`, for a script that names its server")
	flags.StringVar(&key, "server-key", "", "the server's key `FILE`, for a script that names TLS files")
	flags.StringVar(&cert, "server-cert", "", "the server's certificate `FILE`, which the script trusts")
	flags.StringVar(&clientCert, "client-cert", "", "the `FILE` with the script's certificate, or its issuer's")
	cmd.MarkFlagsRequiredTogether("server-key", "server-cert", "client-cert")
	flags.SetInterspersed(false)
	return cmd
}
