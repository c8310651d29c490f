package training

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// A party is one site of a test's federation.
type party struct {
	data, valid, schema, initial string // the files' content
	rename                       map[string]string
	params                       params.Params
	options                      options
	comm                         *communicator.Comm
	alter                        func(*boost.Data) // if set, it changes what was read
	recorder                     *recorder         // if set, it gets every call
	says                         any               // if set, the party announces this and does not train

	result   *result
	warnings string
	err      error
}

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

const header = "a,b,age,sparse,ward,w,y"

// rowsFor makes rows with missing values, ties, categories and weights.
func rowsFor(objective model.Objective, n int, seed uint64) []string {
	random := rand.New(rand.NewPCG(seed, 1))
	rows := make([]string, n)
	for i := range rows {
		a, b, age, ward := random.NormFloat64(), random.NormFloat64(), 20+random.IntN(70), random.IntN(7)
		score := a*b + math.Sin(2*a) + float64(age-55)/30 + float64(ward%3-1) + random.NormFloat64()/2
		cells := []string{
			fmt.Sprintf("%.5f", a), fmt.Sprintf("%.5f", 1e6*b), fmt.Sprint(age), fmt.Sprintf("%.2f", max(random.NormFloat64()-1.5, 0)),
			fmt.Sprint("ward ", ward), fmt.Sprint(float64(random.IntN(9)) / 3), "",
		}
		if random.IntN(3) == 0 {
			cells[random.IntN(5)] = ""
		}
		switch objective {
		case model.Binary:
			cells[6] = fmt.Sprint(exactmath.Bit(score > 0))
		case model.Multiclass:
			cells[6] = []string{"low", "middle", "high"}[exactmath.Bit(score > -0.7)+exactmath.Bit(score > 0.7)]
		case model.Regression:
			cells[6] = fmt.Sprintf("%.6f", math.Exp(2*score))
		case model.Poisson, model.Tweedie:
			cells[6] = fmt.Sprint(int(math.Exp(score / 2)))
		case model.Cox:
			cells[6] = fmt.Sprint(int(30 * math.Exp(-score/2)))
		}
		rows[i] = strings.Join(cells, ",")
	}
	return rows
}

func file(rows []string) string { return header + "\n" + strings.Join(rows, "\n") }

func defaults() params.Params {
	p := params.Defaults()
	p.Spell = Flag
	return p
}

func testParams() params.Params {
	p := defaults()
	p.Label, p.Categorical, p.Rounds, p.MaxDepth = "y", []string{"ward"}, 5, 4
	p.LearningRate, p.MaxBins = 0.3, params.MaxBins
	p.MinLeafRows, p.MinCategoryRows = 1, 1
	return p
}

// deal shuffles the rows, and gives each party a share of any size, which may be none.
func deal(p params.Params, n int, rows, valid []string, seed uint64) []*party {
	random := rand.New(rand.NewPCG(seed, 2))
	split := func(rows []string) [][]string {
		shares, skew := make([][]string, n), 1+20*random.Float64()*random.Float64()
		for _, i := range random.Perm(len(rows)) {
			rank := int(float64(n) * math.Pow(random.Float64(), skew))
			shares[rank] = append(shares[rank], rows[i])
		}
		random.Shuffle(n, func(a, b int) { shares[a], shares[b] = shares[b], shares[a] })
		return shares
	}
	parties, data, held := make([]*party, n), split(rows), split(valid)
	for rank := range parties {
		parties[rank] = &party{data: file(data[rank]), params: p, options: options{threads: 1 + random.IntN(4)}}
		if held[rank] != nil {
			parties[rank].valid = file(held[rank])
		}
	}
	return parties
}

// run trains the parties together, and leaves each one's outcome in it.
func run(t tester, parties ...*party) {
	t.Helper()
	dir, err := os.MkdirTemp("", "trainer")
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	save := func(name, content string) string {
		if content == "" {
			return ""
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatalf("%v", err)
		}
		return filepath.Join(dir, name)
	}
	var all sync.WaitGroup
	for rank, comm := range commtest.Memory(len(parties)) {
		p := parties[rank]
		source := Source{Data: save(fmt.Sprint("data-", rank), p.data), Valid: save(fmt.Sprint("valid-", rank), p.valid)}
		source.InitModelFile = save(fmt.Sprint("initial-", rank), p.initial)
		source.SchemaFile, source.Rename, source.Threads = save(fmt.Sprint("schema-", rank), p.schema), p.rename, 2
		all.Go(func() {
			defer func() { _ = comm.Close() }()
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
			defer cancel()
			if p.recorder != nil {
				p.recorder.inner = comm
				comm, p.err = communicator.New(ctx, p.recorder, communicator.Options{})
				if p.err != nil {
					return
				}
			}
			p.result, p.comm, p.warnings = nil, comm, ""
			if p.says != nil {
				_, _ = aggregate.Announce(ctx, aggregate.New(comm), p.says)
				p.err = comm.Barrier(ctx)
				return
			}
			files, err := load(ctx, source, p.params)
			if err != nil {
				p.err = aggregate.New(comm).Fail(err)
				return
			}
			if p.alter != nil {
				p.alter(files.data)
			}
			o := p.options
			o.warn = func(warning string) { p.warnings += warning + "\n" }
			p.result, p.err = fit(ctx, comm, files.data, files.params, o)
		})
	}
	all.Wait()
}

// mustTrain returns the result that all parties have.
func mustTrain(t tester, parties ...*party) *result {
	t.Helper()
	run(t, parties...)
	for rank, p := range parties {
		if p.err != nil {
			t.Fatalf("rank %d: %v", rank, p.err)
		}
		if string(p.result.File) != string(parties[0].result.File) {
			t.Fatalf("rank %d has another model than rank 0", rank)
		}
	}
	return parties[0].result
}

// mustRefuse checks that every party is told all of the phrases.
func mustRefuse(t *testing.T, parties []*party, phrases ...string) {
	t.Helper()
	run(t, parties...)
	for rank, p := range parties {
		for _, phrase := range phrases {
			if p.err == nil || !strings.Contains(p.err.Error(), phrase) {
				t.Errorf("rank %d: got %v, want %q in it", rank, p.err, phrase)
			}
		}
	}
}
