package training

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var repin = flag.Bool("repin", false, "write testdata/pinned.txt anew, which goes with a new protocol version")

// recorder is a backend that hashes each call's payload, and then makes the call on another communicator.
type recorder struct {
	communicator.Backend
	inner *communicator.Comm
	lock  sync.Mutex
	calls []string // each starts with its group's name and its number
	sent  []byte
}

func (r *recorder) Info() communicator.Info {
	return communicator.Info{Name: "recorder", Rank: r.inner.Rank(), Size: r.inner.Size(), ChunkSize: 64 << 20}
}

func (r *recorder) Abort(cause *communicator.Error) { r.inner.Abort(cause) }
func (r *recorder) Close() error                    { return r.inner.Close() }

func (r *recorder) OpenGroup(ctx context.Context, members communicator.Membership) (communicator.Group, error) {
	if members.ID == 0 {
		return recordedGroup{r, r.inner}, nil
	}
	inner, err := r.inner.Group(ctx, members.Name, members.Ranks)
	return recordedGroup{r, inner}, err
}

type recordedGroup struct {
	recorder *recorder
	inner    *communicator.Comm
}

func (recordedGroup) Missing(context.Context) ([]int, error) { return nil, nil }
func (recordedGroup) Fail(*communicator.Error)               {}
func (recordedGroup) Close() error                           { return nil }

func (g recordedGroup) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	r := g.recorder
	blocks, err := chunks.Next()
	if err != nil {
		return err
	}
	whole := slices.Concat(blocks...)
	sent := whole
	if call.Kind.PerRank() {
		sent = blocks[r.inner.Rank()]
	}
	r.lock.Lock()
	r.calls = append(r.calls, fmt.Sprintf("%s %d %v %x", g.inner.Membership().Name, call.Number, call.Kind, sha256.Sum256(sent)))
	r.sent = append(r.sent, sent...)
	r.lock.Unlock()
	if err := g.inner.Do(ctx, *call, whole); err != nil {
		return err
	}
	for _, block := range blocks {
		whole = whole[copy(block, whole):]
	}
	return chunks.Release()
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// pinnedJob draws flags, rows and parties from a seed.
func pinnedJob(t *testing.T, seed uint64) []*party {
	random := rand.New(rand.NewPCG(seed, 7))
	p, objective := testParams(), objectives[seed%3]
	p.Objective = pick(random, objective, "")
	p.Rounds, p.MaxDepth, p.MaxBins = 1+random.IntN(8), 1+random.IntN(6), pick(random, 256, 256, 16, 2)
	p.LearningRate, p.Lambda, p.MinChildWeight = pick(random, 0.3, 1), pick(random, 1.0, 0), pick(random, 1.0, 0, 5)
	p.Subsample, p.Colsample, p.Seed = pick(random, 1, 0.6), pick(random, 1, 0.5), random.Int64N(100)
	p.MinLeafRows, p.EarlyStopping, p.Weight = pick(random, 1, 7), random.IntN(3), pick(random, "w", "")
	p.MinCategoryRows = []int{1, 60}[seed%2]
	p.Pipeline = seed%4 == 0 && p.LearningRate < 1
	parties := deal(p, pick(random, 2, 3, 5), rowsFor(objective, 200+random.IntN(900), seed), rowsFor(objective, 60, seed+100), seed)
	folder := pick(random, "", t.TempDir())
	for _, party := range parties {
		party.options.checkpoint = folder
		party.recorder = new(recorder)
	}
	return parties
}

// Parties of two releases with one protocol version train together only if all of this stays as it is.
func TestModelsAndPayloadsKeepTheirBytes(t *testing.T) {
	testenv.Slow(t)
	var lines []string
	for seed := range uint64(36) {
		parties := pinnedJob(t, seed)
		result := mustTrain(t, parties...)
		var payloads []string
		for _, p := range parties {
			payloads = append(payloads, slices.Sorted(slices.Values(p.recorder.calls))...)
		}
		lines = append(lines, fmt.Sprintf("seed %d: model %.8x, %d calls %.8x\n",
			seed, sha256.Sum256(result.File), len(payloads), sha256.Sum256([]byte(strings.Join(payloads, "\n")))))
	}
	const path = "testdata/pinned.txt"
	if *repin {
		put(t, path, strings.Join(lines, ""))
	}
	pinned, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range slices.Collect(strings.Lines(string(pinned)))[:len(lines)] {
		if lines[i] != want {
			t.Errorf("got  %swant %s", lines[i], want)
		}
	}
}
