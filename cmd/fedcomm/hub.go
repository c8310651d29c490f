package main

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func init() { commands = append(commands, hubCommand) }

func hubCommand() *cobra.Command {
	options, listen, statusAddress := hub.Options{Limits: hub.DefaultLimits()}, "", ""
	limits := &options.Limits
	cmd := &cobra.Command{
		Use:   "hub --roster FILE --key FILE",
		Short: "Run the server that a federation's parties dial",
		Long: `Run the server that a federation's parties dial. It serves job after job, for one or more
rosters, and keeps nothing on disk. SIGHUP reads the rosters again. SIGTERM stops it;
running jobs go on if it is started again within the grace period.`,
		Example: "  fedcomm hub --roster roster.json --key hub.key",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hangUps := make(chan os.Signal, 1)
			signal.Notify(hangUps, syscall.SIGHUP)
			log := hclog.New(&hclog.LoggerOptions{Name: "hub", TimeFormat: "2006-01-02 15:04:05"})
			options.Logger = log
			h, err := hub.New(options)
			if err != nil {
				return err
			}
			if listen == "" {
				listen = h.ListenAddress()
			}
			listener, err := net.Listen("tcp", listen)
			if err != nil {
				return fmt.Errorf("%w; stop what uses the port, or give another address with --listen", err)
			}
			if statusAddress != "" {
				server, err := h.ServeStatus(statusAddress)
				if err != nil {
					return err
				}
				defer server.Close()
			}
			log.Info("listening", "address", listener.Addr().String())
			go func() {
				for range hangUps {
					if err := h.Reload(); err != nil {
						log.Error("keeping the rosters as they were", "error", err)
					}
				}
			}()
			defer log.Info("stopped")
			return h.Serve(cmd.Context(), listener)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&options.Rosters, "roster", nil, "roster `FILE`; repeat it to serve several federations")
	flags.StringVar(&options.Key, "key", "", "the hub's private key `FILE`")
	flags.StringVar(&listen, "listen", "", "`HOST:PORT` to bind (default: the roster's port, on every interface unless the address is loopback)")
	flags.StringVar(&statusAddress, "status", "", "`HOST:PORT` for a live page, /metrics and /healthz, with no login (default: off)")
	flags.DurationVar(&limits.Grace, "grace", limits.Grace, "how long a job waits for a lost connection to return")
	flags.IntVar(&limits.Jobs, "max-jobs", limits.Jobs, "most jobs at once, for each roster")
	flags.IntVar(&limits.Groups, "max-groups", limits.Groups, "most groups of ranks in one job")
	sizeFlag(cmd, "max-job-memory", &limits.JobMemory, "largest `SIZE` of messages held for one job")
	sizeFlag(cmd, "max-memory", &limits.Memory, "largest `SIZE` of messages held for all jobs")
	flags.IntVar(&limits.Unauthenticated, "max-unauthenticated", limits.Unauthenticated, "most connections that have not yet proved a key")
	_, _ = cmd.MarkFlagRequired("roster"), cmd.MarkFlagRequired("key") // both exist
	return cmd
}
