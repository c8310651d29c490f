package engine_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/engine"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

var seeds = flag.Int("seeds", 2, "random programs for each size and plugin; five times as many in memory")

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// task is one operation of a random program.
type task struct {
	name   string
	call   communicator.Call
	length int
	seed   uint64
}

// newTask takes the shape from shapeSeed alone, so that equal seeds hit the cache.
func newTask(name string, shapeSeed, seed uint64, size int) task {
	r := rand.New(rand.NewPCG(shapeSeed, 0))
	k := task{name: name, seed: seed, length: pick(r, 0, 1, 3, 17, 17, 100, 300, 3000)}
	k.call.Kind = pick(r, communicator.KindAllreduce, communicator.KindAllreduce, communicator.KindAllgather, communicator.KindBroadcast)
	k.call.Type = pick(r, communicator.Uint8, communicator.Int32, communicator.Int32, communicator.Float64)
	k.call.Operator, k.call.Root = pick(r, communicator.Sum, communicator.Sum, communicator.Min, communicator.Max), r.IntN(size)
	if k.call.Type != communicator.Float64 && r.IntN(4) == 0 {
		k.call.Operator = communicator.Xor
	}
	if k.call.Kind == communicator.KindAllgather {
		k.length *= size
	}
	return k
}

// input holds small whole numbers, whose sums neither overflow nor round.
func (k task) input(rank int) []byte {
	r := rand.New(rand.NewPCG(k.seed, uint64(rank)))
	switch k.call.Type {
	case communicator.Uint8:
		return random[uint8](r, k.length)
	case communicator.Int32:
		return random[int32](r, k.length)
	default:
		return random[float64](r, k.length)
	}
}

func random[T communicator.Element](r *rand.Rand, n int) []byte {
	values := make([]T, n)
	for i := range values {
		values[i] = T(r.IntN(50))
	}
	return reduce.Bytes(values)
}

// program has several workers a rank. Each goes through rounds of tasks, whose
// names recur from round to round and sometimes change their shape.
type program [][][]task

func newProgram(r *rand.Rand, size int) program {
	p := make(program, 1+r.IntN(3))
	for worker := range p {
		shapes := make([]uint64, 1+r.IntN(8))
		for range 8 {
			var round []task
			for i := range shapes {
				if shapes[i] == 0 || r.IntN(20) == 0 {
					shapes[i] = r.Uint64()
				}
				if r.IntN(4) > 0 {
					round = append(round, newTask(fmt.Sprintf("%d/%0*d", worker, int(shapes[0]%2)*150, i), shapes[i], r.Uint64(), size))
				}
			}
			p[worker] = append(p[worker], round)
		}
	}
	return p
}

// work starts each round's tasks in an order and at a pace of its own, and compares
// the results with those of blocking calls, which run beside the engine on group.
func work(ctx context.Context, e *engine.Engine, group *communicator.Comm, rounds [][]task, r *rand.Rand) error {
	var wanted [][]byte
	for _, k := range slices.Concat(rounds...) {
		wanted = append(wanted, k.input(group.Rank()))
		if err := group.Do(ctx, k.call, wanted[len(wanted)-1]); err != nil {
			return err
		}
	}
	for _, round := range rounds {
		handles, bufs := make([]*engine.Handle, len(round)), make([][]byte, len(round))
		for _, i := range r.Perm(len(round)) {
			if r.IntN(10) == 0 {
				time.Sleep(time.Duration(r.IntN(5000)) * time.Microsecond)
			}
			bufs[i] = round[i].input(group.Rank())
			handles[i] = e.Start(round[i].name, round[i].call, bufs[i])
		}
		for _, i := range r.Perm(len(round)) {
			if err := handles[i].Wait(ctx); err != nil {
				return err
			}
			if !bytes.Equal(bufs[i], wanted[i]) {
				return fmt.Errorf("%+v differs from the blocking call", round[i])
			}
		}
		wanted = wanted[len(round):]
	}
	return nil
}

func TestRandomProgramsGiveTheBlockingResults(t *testing.T) {
	for _, backend := range []string{"memory", "tcp", "federated"} {
		for size := 2; size <= 5; size++ {
			t.Run(fmt.Sprint(backend, size), func(t *testing.T) {
				comms := world(t, backend, size)
				for seed := range *seeds * max(1, map[string]int{"memory": 5}[backend]) {
					t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { runProgram(t, comms, uint64(seed*100+size*10+len(backend))) })
				}
			})
		}
	}
}

func runProgram(t *testing.T, comms []*communicator.Comm, seed uint64) {
	r := rand.New(rand.NewPCG(seed, 1))
	p := newProgram(r, len(comms))
	engines := start(t, comms, engine.Options{
		FusionThreshold: pick(r, 0, 0, 5000, 100, engine.Off),
		CycleTime:       pick(r, 0, 0, 3*time.Millisecond, engine.Off),
		CacheSize:       pick(r, 0, 0, 2, 5, 9, engine.Off),
	})
	each(t, engines, func(ctx context.Context, rank int, e *engine.Engine) error {
		return commtest.Each(len(p), func(worker int) error {
			group, err := comms[rank].Group(ctx, fmt.Sprint("worker ", worker), comms[rank].Membership().Ranks)
			if err != nil {
				return err
			}
			return errors.Join(work(ctx, e, group, p[worker], rand.New(rand.NewPCG(seed, uint64(rank*10+worker)))), group.Close())
		})
	})
	each(t, engines, func(_ context.Context, _ int, e *engine.Engine) error { return e.Close() })
	for rank, e := range engines {
		if got, want := e.Stats(), engines[0].Stats(); got != want {
			t.Errorf("rank %d ended with %+v, but rank 0 with %+v", rank, got, want)
		}
	}
}

func TestFloatSumsKeepTheirBitsWhereThatIsPromised(t *testing.T) {
	for backend, threshold := range map[string]int{"federated": 0, "tcp": engine.Off} {
		comms := world(t, backend, 3)
		engines := start(t, comms, engine.Options{FusionThreshold: threshold, CycleTime: 50 * time.Millisecond})
		each(t, engines, func(ctx context.Context, rank int, e *engine.Engine) (err error) {
			r, got, handles := rand.New(rand.NewPCG(uint64(rank), 0)), make([]float32, 20*500), []*engine.Handle{}
			for i := range got {
				got[i] = float32(r.NormFloat64())
			}
			want := slices.Clone(got)
			for part := range slices.Chunk(got, 500) {
				handles = append(handles, engine.Allreduce(e, fmt.Sprint(len(handles)), part, communicator.Sum))
			}
			for i, h := range handles {
				err = errors.Join(err, communicator.Allreduce(ctx, comms[rank], want[i*500:][:500], communicator.Sum), h.Wait(ctx))
			}
			if err == nil && !slices.Equal(got, want) {
				return fmt.Errorf("%s: the sums differ from the blocking calls'", backend)
			}
			return err
		})
	}
}
