// Command engine finds the mean of several columns over all ranks, each in a goroutine of its own.
//
//	fedcomm run -n 3 -- engine
//
// The goroutines start their sums in any order. The engine matches them by name, and puts them in one call.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"golang.org/x/sync/errgroup"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/engine"
	"github.com/fedcomm/fedcomm/factory"
)

func printMeans(ctx context.Context, e *engine.Engine, columns map[string][]float64) error {
	all, ctx := errgroup.WithContext(ctx)
	for name, values := range columns {
		all.Go(func() error {
			sums := []float64{0, float64(len(values))}
			for _, v := range values {
				sums[0] += v
			}
			if err := engine.Allreduce(e, name, sums, communicator.Sum).Wait(ctx); err != nil {
				return err
			}
			fmt.Printf("mean %s: %g\n", name, sums[0]/sums[1])
			return nil
		})
	}
	return all.Wait()
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	comm, err := factory.New(ctx)
	if err != nil {
		return err
	}
	e, err := engine.New(ctx, comm, engine.Options{})
	if err != nil {
		return errors.Join(err, comm.Close())
	}
	rank := float64(comm.Rank())
	columns := map[string][]float64{"age": {40 + rank, 60 + rank}, "dose": {rank}, "weight": {70, 80, 90}}
	return errors.Join(printMeans(ctx, e, columns), e.Close(), comm.Close())
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
