// Package sites makes unlike sites in memory, for tests of the trainer's library.
package sites

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Patients makes rows in the order of their age, which is the strongest predictor of the label, y.
// The columns are age, dose (with missing values), ward (text), y, and for Cox, event.
func Patients(objective model.Objective, n int, seed uint64) *frame.Frame {
	random := rand.New(rand.NewPCG(seed, 1))
	ages := make([]float32, n)
	for i := range ages {
		ages[i] = float32(20 + random.IntN(70))
	}
	slices.Sort(ages)
	var doses, wards, labels, events []float32
	for _, age := range ages {
		dose, ward := float32(random.NormFloat64()), float32(random.IntN(3))
		score := float64((age-55)/20 + dose/2 + ward/2 - 0.5)
		if random.IntN(6) == 0 {
			dose = float32(math.NaN())
		}
		label, event := outcome(objective, score, random)
		doses = append(doses, dose)
		wards = append(wards, ward)
		labels = append(labels, float32(label))
		events = append(events, event)
	}
	f := &frame.Frame{Source: "patients", Rows: n}
	f.Add(frame.Numbers("age", ages))
	f.Add(frame.Numbers("dose", doses))
	f.Add(Words("ward", wards, "east", "north", "west"))
	f.Add(frame.Numbers("y", labels))
	if objective == model.Cox {
		f.Add(frame.Numbers("event", events))
	}
	return f
}

func outcome(objective model.Objective, score float64, random *rand.Rand) (label float64, event float32) {
	switch objective {
	case model.Binary:
		if random.Float64() < 1/(1+math.Exp(-score)) {
			return 1, 0
		}
		return 0, 0
	case model.Multiclass:
		return min(max(math.Round(1+score+random.NormFloat64()/2), 0), 2), 0
	case model.Regression:
		return 1000 + score + random.NormFloat64(), 0
	case model.Cox:
		survival, followed := random.ExpFloat64()*math.Exp(-score), 3*random.Float64()
		if survival < followed {
			return survival, 1
		}
		return followed, 0
	}
	return math.Floor(random.ExpFloat64() * math.Exp(score)), 0
}

// Words returns a column whose values are indexes into sorted words.
func Words(name string, values []float32, words ...string) *frame.Column {
	c := frame.Numbers(name, values)
	c.Kind, c.Words = frame.Text, words
	return c
}

// Params are for the rows of [Patients].
func Params(objective model.Objective) params.Params {
	p := params.Defaults()
	p.Label, p.Objective, p.Rounds = "y", objective, 6
	if objective == model.Cox {
		p.Event = "event"
	}
	return p
}

// Split cuts rows into runs of growing size. Of four or more, the second is empty.
func Split(f *frame.Frame, n int) (parts []*frame.Frame) {
	from := 0
	for i := 1; i <= n; i++ {
		to := f.Rows * i * i / (n * n)
		if i == 2 && n > 3 {
			to = from
		}
		var rows []int32
		for ; from < to; from++ {
			rows = append(rows, int32(from))
		}
		parts = append(parts, f.Select(rows))
	}
	return parts
}

// Run calls a function at each of n parties, and returns their results and errors by rank.
func Run[T any](n int, party func(ctx context.Context, agg *aggregate.Aggregator) (T, error)) ([]T, []error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	results, errs := make([]T, n), make([]error, n)
	var all sync.WaitGroup
	for rank, comm := range commtest.Memory(n) {
		all.Go(func() {
			results[rank], errs[rank] = party(ctx, aggregate.New(comm))
			_ = comm.Close() // it repeats the job's error
		})
	}
	all.Wait()
	return results, errs
}
