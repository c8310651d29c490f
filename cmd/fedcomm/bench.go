package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/bench"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
)

func init() { commands = append(commands, benchCommand) }

const largestBench = 16 << 30

func benchCommand() *cobra.Command {
	o := bench.Options{Kind: communicator.KindAllreduce, Type: communicator.Float64, Operator: communicator.Sum}
	var sizeTexts []string
	var asJSON, pageable bool
	var device *int
	cmd := &cobra.Command{
		Use:   "bench [SETTING=VALUE...]",
		Short: "Time a collective call, and check its results",
		Long: `Time a collective on buffers of several sizes, and check its results. Every rank runs
the same command, and rank 0 prints. The time is the slowest rank's median, and the
bandwidth is the buffer's size over that time.`,
		Example: "  fedcomm run -n 2 bench --sizes 8,64KiB,16MiB",
		Args:    onlySettings,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			sizes, err := parseSizes(sizeTexts)
			if err != nil {
				return err
			}
			if err := (&communicator.Call{Kind: communicator.KindAllreduce, Type: o.Type, Operator: o.Operator}).Check(1); err != nil {
				return usageError{err}
			}
			if device == nil && pageable || device != nil && o.Alloc {
				return usagef("--pageable goes only with --device, and --alloc only without it; remove one")
			}
			if o.Kind == communicator.KindBarrier {
				sizes = []int{0}
			}
			comm, err := factory.New(cmd.Context(), factory.WithArgs(args))
			if errors.Is(err, factory.ErrNotConfigured) {
				return fmt.Errorf("%w, or try `fedcomm run -n 2 bench`", err)
			} else if err != nil {
				return err
			}
			defer func() { err = cmp.Or(err, comm.Close()) }()
			out := io.Discard
			if comm.Rank() == 0 {
				out = cmd.OutOrStdout()
			}
			if !asJSON {
				fmt.Fprintf(out, "%v of %v over %s, %d ranks\n%10s %14s %12s %7s %6s\n", o.Kind, o.Type, comm.Info().Name, comm.Size(), "size", "latency (µs)", "MB/s", "calls", "wrong")
			}
			var wrong int64
			for _, size := range sizes {
				var r bench.Result
				if device != nil {
					r, err = bench.MeasureDevice(cmd.Context(), comm, o, size, *device, pageable)
				} else {
					r, err = bench.Measure(cmd.Context(), comm, o, size)
				}
				if err != nil {
					return err
				}
				wrong += r.Wrong
				if asJSON {
					err = json.NewEncoder(out).Encode(r)
				} else {
					_, err = fmt.Fprintf(out, "%10s %14.1f %12.2f %7d %6d\n", humanize.IBytes(uint64(r.Bytes)), r.MedianMicros, float64(r.Bytes)/r.MedianMicros, r.Calls, r.Wrong)
				}
				if err != nil {
					return err
				}
			}
			if wrong > 0 {
				return fmt.Errorf("%d elements were wrong; do not use the %s communicator, and report this to its author", wrong, comm.Info().Name)
			}
			return nil
		},
	}
	choice(cmd, "op", "the collective", &o.Kind, communicator.KindBarrier, communicator.KindAllgatherv)
	choice(cmd, "type", "the elements' type", &o.Type, communicator.Int8, communicator.Float64)
	choice(cmd, "operator", "the reduction", &o.Operator, communicator.Sum, communicator.Xor)
	cmd.Flags().StringSliceVar(&sizeTexts, "sizes", []string{"8", "4KiB", "64KiB", "1MiB", "16MiB"}, "sizes of the whole buffer, in bytes")
	cmd.Flags().BoolVar(&o.Alloc, "alloc", false, "keep the buffer in memory that is shared with the plugin")
	deviceFlag(cmd, &device)
	cmd.Flags().BoolVar(&pageable, "pageable", false, "with --device, time a plain copy down, host call and copy up, for comparison")
	cobra.CheckErr(cmd.Flags().MarkHidden("pageable")) // the peer in our own GPU benchmark
	cmd.Flags().DurationVar(&o.Budget, "time", 300*time.Millisecond, "roughly how long to spend on each size")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

func parseSizes(texts []string) (sizes []int, err error) {
	for _, text := range texts {
		size, err := humanize.ParseBytes(strings.TrimSpace(text))
		if err != nil || size > largestBench {
			return nil, usagef("--sizes has %q; give sizes up to %s, such as 8,64KiB,16MiB", text, humanize.IBytes(largestBench))
		}
		sizes = append(sizes, int(size))
	}
	return sizes, nil
}

type enum interface {
	~uint8
	fmt.Stringer
}

// choice adds a flag that takes the name of a value from first to last.
func choice[T enum](cmd *cobra.Command, name, usage string, target *T, first, last T) {
	values, names := map[string]T{}, []string{}
	for v := first; v <= last; v++ {
		values[v.String()], names = v, append(names, v.String())
	}
	list := strings.Join(names, ", ")
	cmd.Flags().Func(name, fmt.Sprintf("%s: %s (default %v)", usage, list, *target), func(text string) error {
		v, ok := values[strings.ReplaceAll(strings.ToLower(text), "_", "-")]
		if !ok {
			return errors.New("give one of " + list)
		}
		*target = v
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}
