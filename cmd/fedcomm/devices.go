package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/factory"
)

func init() { commands = append(commands, devicesCommand) }

func devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices [SETTING=VALUE...]",
		Short: "Show each rank's GPU, and whether NCCL is used",
		Long: `Show which GPU each rank drives, with its driver's and NCCL's versions, and what
carries calls on device memory. Every rank runs the same command, and rank 0 prints.
With no communicator set, it shows a job of one rank, over NCCL if that starts.`,
		Example: "  COMMUNICATOR=tcp fedcomm run -n 2 devices",
		Args:    onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := showDevices(cmd, args)
			if !errors.Is(err, factory.ErrNotConfigured) {
				return err
			}
			alone := func(kind string) error {
				return showDevices(cmd, append(args, "communicator="+kind, "communicator_rank=0", "communicator_world_size=1"))
			}
			noNCCL := alone("nccl")
			if noNCCL == nil {
				return nil
			}
			if err := alone("local"); err != nil {
				return err
			}
			cmd.PrintErrln(noNCCL)
			return nil
		},
	}
}

func showDevices(cmd *cobra.Command, args []string) (err error) {
	comm, err := factory.New(cmd.Context(), factory.WithArgs(args))
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, comm.Close()) }()
	dev, err := factory.Device(cmd.Context(), comm, factory.DefaultDevice)
	if err != nil || comm.Rank() != 0 {
		return err
	}
	return printDevices(cmd.OutOrStdout(), dev)
}

func printDevices(out io.Writer, dev *factory.DeviceComm) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tGPU\tNAME\tUUID\tMASTER\tRANKS ON IT\tCUDA\tNCCL")
	for rank, r := range dev.Map.Ranks {
		d := dev.Map.Devices[r.Device]
		fmt.Fprintf(table, "%d\t%d\t%d\t%s\t%s\t%d\t%d\t%s\t%s\n", rank, d.Host, r.Ordinal,
			cmp.Or(d.Name, "-"), d.UUID, d.Ranks[0], len(d.Ranks), cmp.Or(r.Driver, "-"), cmp.Or(r.NCCL, "-"))
	}
	fmt.Fprintf(table, "\nThe master device is %s.\nDevice calls use %s: %s.\n", dev.Map.Devices[0].UUID, dev.Transport, dev.Reason)
	return table.Flush()
}

// deviceFlag adds --device, which sets *ordinal.
func deviceFlag(cmd *cobra.Command, ordinal **int) {
	cmd.Flags().Func("device", "keep the buffer on the GPU with this `ORDINAL`, or auto", func(text string) error {
		n, err := strconv.Atoi(text)
		if text == "auto" {
			n = factory.DefaultDevice
		} else if err != nil || n < 0 {
			return errors.New("give a GPU's ordinal, from 0, or auto")
		}
		*ordinal = &n
		return nil
	})
}
