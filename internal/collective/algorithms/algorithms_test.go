package algorithms_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
	"github.com/fedcomm/fedcomm/internal/oracle"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

type packet struct {
	header *algorithms.Header
	data   []byte
}

// network has no buffers, so a schedule that counts on them hangs.
type network struct {
	hosts   []int
	pipes   [][]chan packet
	sent    []atomic.Int64
	between atomic.Int64 // bytes between hosts
}

func newNetwork(hosts []int) *network {
	n := &network{hosts: hosts, pipes: make([][]chan packet, len(hosts)), sent: make([]atomic.Int64, len(hosts))}
	for from := range hosts {
		for range hosts {
			n.pipes[from] = append(n.pipes[from], make(chan packet))
		}
	}
	return n
}

type port struct {
	*network
	ctx   context.Context
	rank  int
	peers []int
}

func (p *port) Exchange(step *algorithms.Step) error {
	var out, in chan packet
	mine := packet{data: slices.Concat(step.Out...)}
	if step.Header != nil {
		mine.header = new(*step.Header)
	}
	for _, peer := range []int{step.To, step.From} {
		if peer != algorithms.None && !slices.Contains(p.peers, peer) {
			return fmt.Errorf("rank %d is not among the peers %v", peer, p.peers)
		}
	}
	if step.To != algorithms.None {
		out = p.pipes[p.rank][step.To]
		p.sent[p.rank].Add(int64(len(mine.data)))
		if p.hosts[p.rank] != p.hosts[step.To] {
			p.between.Add(int64(len(mine.data)))
		}
	}
	if step.From != algorithms.None {
		in = p.pipes[step.From][p.rank]
	}
	for out != nil || in != nil {
		select {
		case out <- mine:
			out = nil
		case got := <-in:
			in = nil
			if got.header != nil && step.Header != nil && *got.header != *step.Header {
				return &algorithms.Disagreement{Peer: step.From, Header: *got.header}
			}
			if (got.header == nil) != (step.Header == nil) || len(got.data) != algorithms.Size(step.In) {
				return fmt.Errorf("rank %d's step does not fit this one", step.From)
			}
			var cursor algorithms.Cursor
			cursor.Reset(nil, step.In...)
			cursor.Write(got.data, step.Combine)
		case <-p.ctx.Done():
			return context.Cause(p.ctx)
		}
	}
	return nil
}

// run makes each rank's call on its buffer. The first error ends all of them.
func (n *network) run(t *testing.T, chunkSize int, call func(rank int) (communicator.Call, []byte)) []error {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	errs := make([]error, len(n.hosts))
	_ = commtest.Each(len(n.hosts), func(rank int) error {
		p := &port{network: n, ctx: ctx, rank: rank}
		schedule := algorithms.New(p, rank, n.hosts)
		p.peers = schedule.Peers()
		c, buf := call(rank)
		chunks := &chunk.Slices{Data: buf}
		chunks.Reset(c.Type.Size(), c.Length, c.Counts, chunkSize)
		chunks.Start(1)
		errs[rank] = schedule.Run(algorithms.Call{
			Header: c.Header(), Kind: algorithms.Kind(c.Kind), Root: c.Root, Element: c.Type.Size(), Combine: c.Operator.Kernel(c.Type),
		}, chunks)
		if errs[rank] != nil {
			cancel(errs[rank])
		}
		return nil
	})
	return errs
}

func randomHosts(random *rand.Rand) []int {
	hosts := make([]int, 1+random.IntN(13))
	count := 1 + random.IntN(len(hosts))
	for rank := range hosts {
		hosts[rank] = random.IntN(count)
	}
	return hosts
}

// randomCall has a length that suits any of the algorithms.
func randomCall(random *rand.Rand, size int) communicator.Call {
	call := communicator.Call{
		Kind: communicator.KindAllreduce + communicator.Kind(random.IntN(5)), Type: communicator.Int64,
		Length: random.IntN([]int{3, 100, 8000, 70_000}[random.IntN(4)]),
	}
	if call.Kind.Reduces() {
		call.Operator = communicator.Sum
	} else if call.Kind == communicator.KindBroadcast {
		call.Root = random.IntN(size)
	}
	if call.Kind.PerRank() {
		call.Counts = make([]int, size)
		left := call.Length
		for range size {
			n := random.IntN(left + 1)
			call.Counts[random.IntN(size)] += n
			left -= n
		}
		call.Counts[random.IntN(size)] += left
	}
	return call
}

func TestAnyLayoutGivesTheRightResult(t *testing.T) {
	testenv.Slow(t)
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		hosts := randomHosts(random)
		call, bufs := randomCall(random, len(hosts)), make([][]byte, len(hosts))
		errs := newNetwork(hosts).run(t, 64<<10<<random.IntN(4), func(rank int) (communicator.Call, []byte) {
			bufs[rank] = make([]byte, 8*call.Length)
			oracle.New(call, rank, len(hosts)).Fill(bufs[rank])
			return call, bufs[rank]
		})
		for rank, buf := range bufs {
			if wrong := oracle.New(call, rank, len(hosts)).Wrong(buf); errs[rank] != nil || wrong > 0 {
				t.Fatalf("seed %d, hosts %v, %v: rank %d has %d wrong elements, error %v", seed, hosts, call.Header(), rank, wrong, errs[rank])
			}
		}
	}
}

func TestNoRankFinishesWhenOneMakesAnotherCall(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		hosts := append(randomHosts(random), 0)
		calls := slices.Repeat([]communicator.Call{randomCall(random, len(hosts))}, len(hosts))
		usual, odd := calls[0].Header(), randomCall(random, len(hosts))
		if odd.Header() == usual {
			continue
		}
		calls[random.IntN(len(hosts))] = odd
		errs := newNetwork(hosts).run(t, 256<<10, func(rank int) (communicator.Call, []byte) {
			return calls[rank], make([]byte, 8*calls[rank].Length)
		})
		for rank, err := range errs {
			if _, ok := errors.AsType[*algorithms.Disagreement](err); !ok {
				t.Fatalf("seed %d, hosts %v, %v against %v: rank %d got %v", seed, hosts, usual, odd.Header(), rank, err)
			}
		}
	}
}

func sumOf(length int) communicator.Call {
	return communicator.Call{Kind: communicator.KindAllreduce, Type: communicator.Float64, Operator: communicator.Sum, Length: length}
}

func TestLargeAllreduceSendsNoMoreThanItMust(t *testing.T) {
	const bytes = 840 << 10
	for _, hosts := range [][]int{{0, 0}, {0, 0, 0}, {0, 1, 2, 3}, {0, 0, 0, 0, 0, 0, 0}, {0, 1, 0, 1, 0, 1}, {0, 0, 0, 1, 1, 2, 2}} {
		n := newNetwork(hosts)
		errs := n.run(t, 1<<20, func(int) (communicator.Call, []byte) { return sumOf(bytes / 8), make([]byte, bytes) })
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
		if got, want := n.between.Load(), int64(2*bytes*slices.Max(hosts)); got != want {
			t.Errorf("hosts %v: %d bytes passed between hosts, want %d", hosts, got, want)
		}
		if got, want := n.sent[0].Load(), int64(2*bytes*(len(hosts)-1)/len(hosts)); slices.Max(hosts) == 0 && got != want {
			t.Errorf("hosts %v: rank 0 sent %d bytes, want %d", hosts, got, want)
		}
	}
}

func TestRanksAgreeOnTheBitsOfANaN(t *testing.T) {
	bufs := make([][]uint64, 4)
	errs := newNetwork(make([]int, len(bufs))).run(t, 64<<10, func(rank int) (communicator.Call, []byte) {
		bufs[rank] = slices.Repeat([]uint64{math.Float64bits(math.NaN()) + uint64(rank)}, 19)
		return sumOf(19), reduce.Bytes(bufs[rank])
	})
	if err := errors.Join(errs...); err != nil || len(slices.CompactFunc(slices.Clone(bufs), slices.Equal)) != 1 {
		t.Fatalf("got %x, error %v", bufs, err)
	}
}
