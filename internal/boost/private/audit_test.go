package private

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const auditEpsilon = 3

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 2)) }

func trainingJob(objective model.Objective, epsilon float64, train, valid []row) job {
	p := paramsFor(objective, epsilon)
	t := must(newTraining(p, train, valid))
	return job{
		name: string(objective), guarantee: NewGuarantee(p.Privacy, parties, true), frame: t.train.Frame,
		start: func(ctx context.Context, agg *aggregate.Aggregator) (*mechanism, error) {
			return start(ctx, agg, p, agree.Task{}, t.model.Features, free)
		},
		run: func(ctx context.Context, m *mechanism) error {
			_, err := t.run(ctx, m, free)
			return err
		},
	}
}

func descriptionJob(rows []row) job {
	p, f := paramsFor(model.Binary, auditEpsilon), cohortOf(rows)
	d := must(NewDescription(f, "y", p))
	return job{
		name: "describe", guarantee: NewGuarantee(p.Privacy, parties, true), frame: f,
		start: func(ctx context.Context, agg *aggregate.Aggregator) (*mechanism, error) {
			return start(ctx, agg, p, agree.Task{Command: "describe"}, d.columns, free)
		},
		run: func(ctx context.Context, m *mechanism) error {
			_, err := d.run(ctx, m, free)
			return err
		},
	}
}

// oddRows have labels that are rare for their features, huge values, and values that are missing or unlisted.
var oddRows = []row{{-30, 1e3, 0, 1}, {math.MaxFloat32, -math.MaxFloat32, 2, 0}, {missing, missing, 3, 1}, {95, 1e-6, missing, 0}}

// neighbours returns pairs of jobs, of which the second has one row more, which may be in both its sets. The first may have none.
func neighbours() (pairs [][2]job) {
	for _, objective := range objectives {
		for i, odd := range oddRows {
			rows := draw(objective, []int{3000, 300, 0, 3000}[i], 50, 1)
			if objective == model.Regression {
				odd.y = []float32{1e30, -1e30, 0, 5000}[i]
			}
			without := trainingJob(objective, auditEpsilon, rows, nil)
			pairs = append(pairs, [2]job{without, trainingJob(objective, auditEpsilon, append(rows, odd), nil)})
			if objective == model.Binary {
				listed := odd
				listed.ward = min(odd.ward, 2) // a description checks its schema
				pairs = append(pairs, [2]job{descriptionJob(rows), descriptionJob(append(rows, listed))})
			}
			if i < 2 {
				validating := trainingJob(objective, auditEpsilon, rows, []row{})
				pairs = append(pairs, [2]job{validating, trainingJob(objective, auditEpsilon, append(rows, odd), []row{odd})})
			}
		}
	}
	return pairs
}

// replayed runs both jobs without this party's own noise, and gives the second the replies that the first got.
func replayed(ctx context.Context, pair [2]job, f flaw, random *rand.Rand) (first, second log) {
	first = pair[0].try(ctx, trial{flaw: f, noise: silence, random: random})
	return first, pair[1].try(ctx, trial{flaw: f, noise: silence, replay: first.replies})
}

func TestReplayWithOneMoreRowStaysWithinRho(t *testing.T) {
	audit(t, func(t *testing.T, f flaw) bool {
		most := map[string]float64{}
		for _, pair := range neighbours() {
			without, with := replayed(t.Context(), pair, f, seeded(1))
			var rho float64
			for call, sent := range without.sent {
				for i := range sent {
					rho += math.Pow(float64(with.sent[call][i]-sent[i])/float64(with.sigmas[call]), 2) / (2 * honest)
				}
			}
			most[pair[0].name] = max(most[pair[0].name], rho/pair[0].guarantee.Rho)
		}
		t.Logf("the share of rho that the worst row used: %.6g", slices.Sorted(maps.Values(most)))
		passes := true
		for name, share := range most {
			if share < 0.8 {
				t.Errorf("%s: the rows are too harmless to show a flaw", name)
			}
			passes = passes && share <= 1
		}
		return passes
	})
}

// noiseRatio is the variance of values that hold only noise, over what their charges pay for. A sum without a charge makes it 0.
func noiseRatio(g Guarantee, sums [][]int64, charged []query) (ratio float64, values int) {
	if len(sums) != len(charged) {
		return 0, 1
	}
	for call, q := range charged {
		needed := q.sensitivity * unit * unit / (2 * g.Rho * float64(q.parts) / wholeBudget)
		for _, v := range sums[call] {
			ratio += float64(v) * float64(v) / needed
		}
		values += len(sums[call])
	}
	return ratio / float64(values), values
}

// isOne allows six deviations of a variance's estimate.
func isOne(ratio float64, values int) bool {
	return values > 200 && math.Abs(ratio-1) < 6*math.Sqrt(2/float64(values))
}

func TestTheHonestPartiesNoiseAloneIsEnough(t *testing.T) {
	audit(t, func(t *testing.T, f flaw) bool {
		full := trainingJob(model.Multiclass, 1, draw(model.Multiclass, 3000, 50, 1), nil).try(t.Context(), trial{flaw: f, random: seeded(1)})
		empty := trainingJob(model.Multiclass, 1, nil, nil)
		sum := empty.try(t.Context(), trial{flaw: f, replay: full.replies})
		for range honest - 1 {
			for call, sent := range empty.try(t.Context(), trial{flaw: f, replay: full.replies}).sent {
				for i, v := range sent {
					sum.sent[call][i] += v
				}
			}
		}
		ratio, values := noiseRatio(empty.guarantee, sum.sent, sum.charged)
		t.Logf("%d values have %.3f of the variance that they need", values, ratio)
		return isOne(ratio, values)
	})
}

func TestAColluderCannotTellWhetherARowIsThere(t *testing.T) {
	testenv.Slow(t)
	rows := slices.Repeat([]row{{50, 1e-3, 0, 0}}, 60)
	without, with := trainingJob(model.Binary, auditEpsilon, rows, nil), trainingJob(model.Binary, auditEpsilon, append(rows, row{50, 1e-3, 0, 1}), nil)
	// The hello would take most of the time, and the spy's audit covers it.
	without.start = func(_ context.Context, agg *aggregate.Aggregator) (*mechanism, error) {
		return &mechanism{Guarantee: with.guarantee, agg: agg}, nil
	}
	with.start = without.start
	audit(t, func(t *testing.T, f flaw) bool {
		runs, random := 2000, seeded(1)
		if f != none {
			runs = 600 // a wider allowance only makes a flaw harder to find
		}
		var means, variances [2]float64
		for side, pair := range [][2]job{{without, with}, {with, without}} {
			for range runs {
				actual, other := replayed(t.Context(), pair, f, random)
				score := logLikelihoodRatio(actual, other)
				means[side] += score / float64(runs)
				variances[side] += score * score / float64(runs)
			}
			variances[side] -= means[side] * means[side]
		}
		// Each side's scores favour its own rows, so the means add.
		separation := (means[0] + means[1]) / math.Sqrt((variances[0]+variances[1])/2)
		bound, standardError := math.Sqrt(2*with.guarantee.Rho), math.Sqrt(2/float64(runs))
		t.Logf("separation %.2f ± %.2f, bound %.2f", separation, standardError, bound)
		if separation < bound/2 {
			t.Error("the scores are too weak to show a flaw")
		}
		return separation < bound+4*standardError
	})
}

// logLikelihoodRatio says how much likelier the replies are with the actual rows than with the other ones.
func logLikelihoodRatio(actual, other log) (score float64) {
	for call, reply := range actual.replies {
		variance := honest * math.Pow(float64(actual.sigmas[call]), 2)
		for i, v := range reply {
			a, b := float64(v-actual.sent[call][i]), float64(v-other.sent[call][i])
			score += (b*b - a*a) / (2 * variance)
		}
	}
	return score
}

// The spy sees every call. Only the values of charged sums may differ with the rows, and those must carry their noise.
func TestNothingElseOnTheWireDependsOnTheRows(t *testing.T) {
	audit(t, func(t *testing.T, f flaw) bool {
		passes := true
		for _, pair := range neighbours() {
			without, exact := replayed(t.Context(), pair, f, seeded(1))
			with := pair[1].try(t.Context(), trial{flaw: f, replay: without.replies})
			if !slices.Equal(without.calls, with.calls) || with.aborted != "" {
				t.Errorf("%s: the calls differ:\n%q\n%q", pair[0].name, without.calls, with.calls)
			}
			for call, sent := range with.sent {
				for i := range sent {
					sent[i] -= exact.sent[call][i]
				}
			}
			ratio, values := noiseRatio(pair[0].guarantee, with.sent, with.charged)
			passes = passes && isOne(ratio*honest, values)
		}
		return passes
	})
}

func TestAReleasePastTheBudgetIsNotMade(t *testing.T) {
	j := trainingJob(model.Binary, 1, nil, []row{})
	train := j.run
	j.run = func(ctx context.Context, m *mechanism) error {
		must(0, train(ctx, m))
		if _, err := m.release(ctx, query{sensitivity: 1, parts: 1}, []int64{0}); err != errOverspent { //nolint:errorlint // no other will do
			t.Errorf("one more release: %v", err)
		}
		return nil
	}
	if l := j.try(t.Context(), trial{random: seeded(1)}); len(l.sent) != 4+Rounds+1 {
		t.Errorf("%d sums were made", len(l.sent))
	}
}

func TestTheAccountantAgreesWithDPAccounting(t *testing.T) {
	testenv.Slow(t)
	type run struct {
		Epsilon, Delta float64
		Multipliers    []float64
	}
	var runs []run
	for epsilon, valid := range map[float64][]row{0.5: nil, 1: {}, 3: nil} {
		j := trainingJob(model.Binary, epsilon, nil, valid)
		l, r := j.try(t.Context(), trial{random: seeded(1)}), run{Epsilon: epsilon, Delta: j.guarantee.Delta}
		for call, q := range l.charged {
			r.Multipliers = append(r.Multipliers, float64(l.sigmas[call])/unit*math.Sqrt(honest/q.sensitivity))
		}
		runs = append(runs, r)
	}
	python := exec.CommandContext(t.Context(), testenv.Python(t), "testdata/account.py")
	python.Stdin, python.Stderr = bytes.NewReader(must(json.Marshal(runs))), t.Output()
	var theirs []struct{ RDP, PLD float64 }
	must(0, json.Unmarshal(must(python.Output()), &theirs))
	for i, r := range runs {
		t.Logf("epsilon %v: %+v", r.Epsilon, theirs[i])
		if math.Abs(theirs[i].RDP-r.Epsilon) > 1e-4 || theirs[i].PLD >= r.Epsilon {
			t.Fail()
		}
	}
}
