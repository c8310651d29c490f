// Command search trains 8 boosted models at once over one connection, and names the best.
//
//	fedcomm run -n 3 -- search -data examples/data/site-{rank}.csv
//
// Each model has a goroutine, and sums its histograms under names of its own.
// The engine puts all 8 models' sums into one call.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/engine"
	"github.com/fedcomm/fedcomm/factory"
)

var (
	path   = flag.String("data", "examples/data/site-{rank}.csv", "this site's table: a header, numeric features, and the label last")
	class  = flag.String("positive", "malignant", "the label to predict")
	rounds = flag.Int("rounds", 20, "trees in each model")
	way    = flag.String("way", "engine", "engine; or, to compare, turns (one model after another) or groups (one for each model)")
)

var ways = map[string]func(context.Context, *communicator.Comm, *table, []*model) error{"engine": byEngine, "turns": inTurns, "groups": inGroups}

func byEngine(ctx context.Context, comm *communicator.Comm, t *table, models []*model) error {
	e, err := engine.New(ctx, comm, engine.Options{})
	if err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	for _, m := range models {
		all.Go(func() error {
			return m.train(t, func(what string, values []int64) error {
				return engine.Allreduce(e, m.String()+": "+what, values, communicator.Sum).Wait(ctx)
			})
		})
	}
	return errors.Join(all.Wait(), e.Close())
}

func blocking(ctx context.Context, comm *communicator.Comm) sumFunc {
	return func(_ string, values []int64) error {
		return communicator.Allreduce(ctx, comm, values, communicator.Sum)
	}
}

func inTurns(ctx context.Context, comm *communicator.Comm, t *table, models []*model) error {
	for _, m := range models {
		if err := m.train(t, blocking(ctx, comm)); err != nil {
			return err
		}
	}
	return nil
}

func inGroups(ctx context.Context, comm *communicator.Comm, t *table, models []*model) error {
	all, ctx := errgroup.WithContext(ctx)
	for _, m := range models {
		all.Go(func() error {
			group, err := comm.Group(ctx, m.String(), comm.Membership().Ranks)
			if err != nil {
				return err
			}
			return errors.Join(m.train(t, blocking(ctx, group)), group.Close())
		})
	}
	return all.Wait()
}

func search(ctx context.Context, comm *communicator.Comm) error {
	t, err := readTable(ctx, comm, strings.ReplaceAll(*path, "{rank}", strconv.Itoa(comm.Rank())), *class)
	if err != nil {
		return err
	}
	var models []*model
	for _, rate := range []float64{0.1, 0.2, 0.4, 0.8} {
		for _, lambda := range []float64{1, 10} {
			models = append(models, &model{rounds: *rounds, rate: rate, lambda: lambda})
		}
	}
	started := time.Now()
	if err := ways[*way](ctx, comm, t, models); err != nil || comm.Rank() != 0 {
		return err
	}
	for _, m := range models {
		fmt.Printf("%v: log loss %.4f\n", m, m.loss)
	}
	fmt.Println("best:", slices.MinFunc(models, func(a, b *model) int { return cmp.Compare(a.loss, b.loss) }))
	fmt.Printf("trained in %.3f s\n", time.Since(started).Seconds())
	return nil
}

func run() error {
	flag.Parse()
	if ways[*way] == nil {
		return fmt.Errorf("-way is %q; give engine, turns or groups", *way)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	comm, err := factory.New(ctx, factory.WithArgs(flag.Args()))
	if err != nil {
		return err
	}
	return errors.Join(search(ctx, comm), comm.Close())
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
