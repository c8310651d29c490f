package private

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	exact "github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// together runs n parties without masks, and returns each one's error.
func together(t *testing.T, n int, party func(ctx context.Context, agg *aggregate.Aggregator) error) []error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	comms, errs := commtest.Memory(n), make([]error, n)
	must(0, commtest.Each(n, func(rank int) error {
		errs[rank] = party(ctx, aggregate.New(comms[rank]))
		return nil
	}))
	for _, comm := range comms {
		comm.Close()
	}
	return errs
}

// repeatable returns a mechanism with seeded noise, so that a test of accuracy cannot fail by chance.
func repeatable(agg *aggregate.Aggregator, p params.Params) *mechanism {
	random := seeded(uint64(agg.Rank()))
	noise := func(sigma int64) int64 { return int64(random.NormFloat64() * float64(sigma)) }
	return &mechanism{Guarantee: NewGuarantee(p.Privacy, agg.Parties(), agg.Masked()), agg: agg, noise: noise}
}

// unlikeSites differ in size and age, and one is empty.
func unlikeSites(objective model.Objective) [][]row {
	return [][]row{draw(objective, 12000, 45, 1), nil, draw(objective, 3000, 65, 2), draw(objective, 20, 30, 3)}
}

func margins(m *model.Model, rows []row) [][]float32 {
	f := frameOf(rows)
	columns, out := make([][]float32, len(m.Features)), make([][]float32, m.Outputs())
	for i, feature := range m.Features {
		columns[i] = slices.Concat(f.Column(feature.Name).Chunks...)
	}
	for k := range out {
		out[k] = make([]float32, len(rows))
	}
	m.Margins(out, columns)
	return out
}

// measure returns the AUC, the accuracy or the RMSE of a model, and that of the true scores.
func measure(m *model.Model, rows []row) (got, best float64) {
	scores, n := margins(m, rows), float64(len(rows))
	count := func(yes bool) float64 { return map[bool]float64{true: 1}[yes] }
	switch m.Objective {
	case model.Binary:
		var pairs float64
		for i, a := range rows {
			for j := i % 50; j < len(rows) && a.y == 1; j += 50 {
				if rows[j].y == 0 {
					got += count(scores[0][i] > scores[0][j])
					best += count(a.truth() > rows[j].truth())
					pairs++
				}
			}
		}
		return got / pairs, best / pairs
	case model.Multiclass:
		for i, r := range rows {
			class, _ := model.Softmax(make([]float64, 3), scores, i)
			got += count(class == int(r.y)) / n
			best += count(count(r.truth() > 0)+count(r.truth() > 1.5) == float64(r.y)) / n
		}
		return got, best
	}
	for i, r := range rows {
		got += math.Pow(float64(scores[0][i]-r.y), 2) / n
		best += math.Pow(5000+100*r.truth()-float64(r.y), 2) / n
	}
	return math.Sqrt(got), math.Sqrt(best)
}

func TestUnlikeSitesLearnOneModelCloseToTheTruth(t *testing.T) {
	for _, objective := range objectives {
		sites, valid := unlikeSites(objective), [][]row{2: draw(objective, 5000, 50, 4), 3: nil}
		results := make([]*Result, len(sites))
		must(0, errors.Join(together(t, len(sites), func(ctx context.Context, agg *aggregate.Aggregator) (err error) {
			rank, p := agg.Rank(), paramsFor(objective, 3)
			results[rank], err = must(newTraining(p, sites[rank], valid[rank])).run(ctx, repeatable(agg, p), Options{Threads: 1 + rank})
			return err
		})...))
		r := results[1]
		m := must(model.Decode(r.File))
		got, best := measure(m, valid[2])
		t.Logf("%s: %.3f, where the truth has %.3f; %v", objective, got, best, r.Validation)
		if math.Abs(got/best-1) > 0.02 || r.Validation == nil || math.Abs(r.Validation.Value-got) > 0.015+3*r.Validation.Noise {
			t.Fail()
		}
		if !bytes.Equal(r.File, results[0].File) || *m.Privacy != model.Guarantee(r.Guarantee) || m.Privacy.Colluders != 3 || r.Warnings != nil {
			t.Errorf("%s: %+v, %q", objective, m.Privacy, r.Warnings)
		}
	}
}

func TestFewRowsGiveAWarningAndNoValidationAndNeverTheSameModel(t *testing.T) {
	for _, objective := range objectives {
		var files [2][]byte
		for i := range files {
			together(t, 1, func(ctx context.Context, agg *aggregate.Aggregator) error {
				r := must(must(newTraining(paramsFor(objective, 0.1), draw(objective, 9, 50, 1), draw(objective, 9, 50, 2))).Run(ctx, agg, free))
				if r.Validation != nil {
					t.Errorf("%s: %v", objective, r.Validation)
				}
				if training := must(newTraining(paramsFor(objective, 0.1), nil, []row{})); (r.Rows < training.RowsNeeded(r.Guarantee)) != (r.Warnings != nil) {
					t.Errorf("%s: %d rows, and %q", objective, r.Rows, r.Warnings)
				}
				files[i] = r.File
				return nil
			})
		}
		if bytes.Equal(files[0], files[1]) {
			t.Errorf("%s: two runs gave one model", objective)
		}
	}
}

func TestAPartyWithPrivacyAndOneWithoutRefuseEachOtherBeforeAnySum(t *testing.T) {
	rows := draw(model.Binary, 100, 50, 1)
	errs := together(t, 2, func(ctx context.Context, agg *aggregate.Aggregator) (err error) {
		if agg.Rank() == 0 {
			p := paramsFor(model.Binary, 0)
			_, err = exact.Train(ctx, agg, must(boost.NewData(frameOf(rows), p)), p, exact.Options{})
		} else {
			_, err = must(newTraining(paramsFor(model.Binary, 1), rows, nil)).Run(ctx, agg, Options{}) // it has no Spend to call
		}
		if traffic := agg.Traffic(); traffic != (aggregate.Traffic{aggregate.Names: traffic[aggregate.Names]}) || traffic[aggregate.Names].Calls != 1 {
			t.Errorf("rank %d sent %v", agg.Rank(), traffic)
		}
		return err
	})
	for _, err := range errs {
		if err == nil || !strings.Contains(err.Error(), `with differential privacy (epsilon)" at rank 1`) {
			t.Error(err)
		}
	}
}

func TestTheOrdinaryTrainerRefusesEpsilon(t *testing.T) {
	p := paramsFor(model.Binary, 1)
	err := together(t, 1, func(ctx context.Context, agg *aggregate.Aggregator) error {
		_, err := boost.Prepare(ctx, agg, must(boost.NewData(frameOf(draw(model.Binary, 100, 50, 1)), p)), p, boost.Options{})
		return err
	})[0]
	if err == nil || !strings.Contains(err.Error(), "epsilon cannot be used here") {
		t.Error(err)
	}
}

func TestAPartyThatCannotPayReleasesNothingAndKeepsItsReason(t *testing.T) {
	w, reason := new(wire), errors.New("secret.ledger is spent")
	comm := must(communicator.New(t.Context(), w, communicator.Options{}))
	defer comm.Close()
	training := must(newTraining(paramsFor(model.Binary, 1), nil, nil))
	_, err := training.Run(t.Context(), aggregate.New(comm), Options{Spend: func(Guarantee) error { return reason }})
	if !errors.Is(err, reason) || w.sent != nil || !strings.Contains(w.aborted, "cannot start") || strings.Contains(w.aborted, "secret") {
		t.Errorf("%v, after %d sums; the others hear %q", err, len(w.sent), w.aborted)
	}
}

func TestEveryOtherParameterIsRefusedByName(t *testing.T) {
	var allowed []string
	for _, parameter := range params.Table {
		p := paramsFor(model.Binary, 1)
		p.Delta, p.Colluders = 1e-6, 2
		err := p.ValidatePrivate(parameter.Name)
		if err == nil {
			allowed = append(allowed, parameter.Name)
		} else if !strings.HasPrefix(err.Error(), parameter.Name+" cannot be used with epsilon") {
			t.Error(err)
		}
	}
	if got := strings.Join(allowed, " "); got != "label categorical schema objective positive-class epsilon delta colluders" {
		t.Errorf("allowed: %s", got)
	}
	rows := draw(model.Binary, 200, 50, 1)
	for want, change := range map[string]func(*params.Params){
		"max-depth cannot":     func(p *params.Params) { p.MaxDepth = 3 },
		`"poisson" cannot`:     func(p *params.Params) { p.Objective = model.Poisson },
		"epsilon must be":      func(p *params.Params) { p.Epsilon = math.Inf(1) },
		"needs schema":         func(p *params.Params) { p.Schema = nil },
		"list their classes":   func(p *params.Params) { p.Schema.Classes = nil },
		"categories listed":    func(p *params.Params) { p.Schema.Columns[2].Categories = nil },
		"must list the column": func(p *params.Params) { p.Schema.Columns = p.Schema.Columns[1:] },
	} {
		p := paramsFor(model.Binary, 1)
		change(&p)
		if _, err := newTraining(p, rows, rows); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestRowsInBothSetsAreNotRefusedAndOnlyTheirPartyHearsOfThem(t *testing.T) {
	rows := draw(model.Binary, 200, 50, 1)
	training := must(newTraining(paramsFor(model.Binary, 1), rows, rows))
	together(t, 1, func(ctx context.Context, agg *aggregate.Aggregator) error {
		const words = "are training rows too"
		own, shared := training.OwnWarnings(), must(training.Run(ctx, agg, free)).Warnings
		if !strings.Contains(strings.Join(own, ""), words) || strings.Contains(strings.Join(shared, ""), words) {
			t.Errorf("its own warnings are %q, and the result's %q", own, shared)
		}
		return nil
	})
}

func TestWhoseNoiseIsCountedOn(t *testing.T) {
	for _, c := range []struct {
		asked, parties int
		masked         bool
		want           int
	}{{0, 4, true, 1}, {2, 4, true, 2}, {9, 4, true, 3}, {1, 4, false, 3}, {1, 1, true, 0}, {15, 40, true, 15}, {16, 40, true, 39}, {16, 18, true, 17}} {
		if g := NewGuarantee(params.Privacy{Epsilon: 1, Colluders: c.asked}, c.parties, c.masked); g.Colluders != c.want {
			t.Errorf("%+v gives %d", c, g.Colluders)
		}
	}
}

func TestNoRowIsLongerThanItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.OneOf(rapid.Float64(), rapid.Float64Range(-1, 1), rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1), 1, 0.3}))
		values, limit := rapid.SliceOfN(value, 1, 255).Draw(t, "values"), rapid.SampledFrom([]float64{1, 0.3}).Draw(t, "limit")
		whole, squares := make([]int32, len(values)), 0.0
		quantise(whole, values, limit)
		for _, v := range whole {
			squares += float64(v) * float64(v)
		}
		if squares > limit*limit*unit*unit {
			t.Fatalf("%v", whole)
		}
	})
}

// Colluders may send anything, and so decide what every sum comes to.
func TestFalseSumsNeitherCrashAPartyNorLengthenItsRows(t *testing.T) {
	for seed := range uint64(30) {
		objective, random, w := objectives[seed%3], seeded(seed), new(wire)
		w.reply = func(_ int, sent []int64) []int64 {
			reply := make([]int64, len(sent))
			for i := range reply {
				reply[i] = int64(random.Uint64()) >> random.IntN(64)
			}
			return reply
		}
		comm := must(communicator.New(t.Context(), w, communicator.Options{}))
		j := trainingJob(objective, 1, oddRows[:1], oddRows[1:2])
		m := must(j.start(t.Context(), aggregate.New(comm)))
		m.noise = silence
		_ = j.run(t.Context(), m) // the model may be past what a file can hold
		for call, q := range m.charged {
			var squares float64
			for _, v := range w.sent[call] {
				squares += math.Pow(float64(v)/unit, 2)
			}
			if squares > q.sensitivity {
				t.Errorf("seed %d: sum %d has the squared length %v", seed, call, squares)
			}
		}
		comm.Close()
	}
}
