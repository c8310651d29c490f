// Command tensors times steps that each sum many small tensors, for bench/engine.py.
//
// Each argument is a way: "blocking", "tuned", or a fixed "THRESHOLD,CYCLE" such as
// "65536,1ms". The ways take turns, and rank 0 prints a JSON object for each.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/engine"
	"github.com/fedcomm/fedcomm/factory"
)

var (
	count = flag.Int("tensors", 200, "tensors in a step")
	size  = flag.Int("bytes", 4096, "bytes in a tensor, of int32")
	steps = flag.Int("steps", 20, "timed steps in a turn")
	turns = flag.Int("turns", 5, "turns for each way")
	tune  = flag.Int("tune", 5000, "most untimed steps for the tuner's search")
)

type way struct {
	Way         string  `json:"way"`
	MedianMS    float64 `json:"median_ms"` // of the turns' mean step on the slowest rank
	TuningSteps int     `json:"tuning_steps"`
	Stats       engine.Stats

	engine *engine.Engine // nil for blocking calls
	turns  []float64
}

type job struct {
	ctx     context.Context
	comm    *communicator.Comm
	names   []string
	tensors [][]int32
	handles []*engine.Handle
}

// step sums every tensor, and checks both ends of each.
func (j *job) step(w *way) (err error) {
	for i, t := range j.tensors {
		t[0], t[len(t)-1] = int32(i), int32(i)
		if w.engine != nil {
			j.handles[i] = engine.Allreduce(w.engine, j.names[i], t, communicator.Sum)
		} else if err := communicator.Allreduce(j.ctx, j.comm, t, communicator.Sum); err != nil {
			return err
		}
	}
	for i, t := range j.tensors {
		if w.engine != nil {
			err = j.handles[i].Wait(j.ctx)
		}
		if want := int32(i * j.comm.Size()); err != nil || t[0] != want || t[len(t)-1] != want {
			return errors.Join(err, fmt.Errorf("%s: %s is wrong", w.Way, j.names[i]))
		}
	}
	return nil
}

// prepare starts a way's engine, fills its cache and lets its tuner search.
func (j *job) prepare(w *way) (err error) {
	var options engine.Options
	if w.Way == "blocking" {
		return nil
	}
	if threshold, cycle, fixed := strings.Cut(w.Way, ","); fixed {
		var other error
		options.FusionThreshold, err = strconv.Atoi(threshold)
		options.CycleTime, other = time.ParseDuration(cycle)
		err = errors.Join(err, other)
	} else if w.Way != "tuned" {
		err = fmt.Errorf("%q is not blocking, tuned or THRESHOLD,CYCLE", w.Way)
	}
	if err == nil {
		w.engine, err = engine.New(j.ctx, j.comm, options)
	}
	// All ranks see the same Stats between steps, and so stop together.
	for ; err == nil && (w.TuningSteps < 5 || w.TuningSteps < *tune && w.engine.Stats().Tuning); w.TuningSteps++ {
		err = j.step(w)
	}
	return err
}

func (j *job) turn(w *way) error {
	err := j.comm.Barrier(j.ctx)
	started := time.Now()
	for i := 0; i < *steps && err == nil; i++ {
		err = j.step(w)
	}
	if err != nil {
		return err
	}
	mean := []float64{time.Since(started).Seconds() * 1000 / float64(*steps)}
	err = communicator.Allreduce(j.ctx, j.comm, mean, communicator.Max)
	w.turns = append(w.turns, mean[0])
	return err
}

func (j *job) run() error {
	for i := range *count {
		j.names, j.tensors, j.handles = append(j.names, fmt.Sprint("tensor ", i)), append(j.tensors, make([]int32, *size/4)), append(j.handles, nil)
	}
	var ways []*way
	for _, name := range flag.Args() {
		ways = append(ways, &way{Way: name})
		if err := j.prepare(ways[len(ways)-1]); err != nil {
			return err
		}
	}
	for _, w := range slices.Repeat(ways, *turns) {
		if err := j.turn(w); err != nil {
			return err
		}
	}
	for _, w := range ways {
		slices.Sort(w.turns)
		w.MedianMS = w.turns[len(w.turns)/2]
		if w.engine != nil {
			w.Stats = w.engine.Stats()
			if err := w.engine.Close(); err != nil {
				return err
			}
		}
		if j.comm.Rank() == 0 {
			if err := json.NewEncoder(os.Stdout).Encode(w); err != nil {
				return err
			}
		}
	}
	return nil
}

func main() {
	flag.Parse()
	ctx := context.Background()
	comm, err := factory.New(ctx)
	if err == nil {
		err = errors.Join((&job{ctx: ctx, comm: comm}).run(), comm.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}
