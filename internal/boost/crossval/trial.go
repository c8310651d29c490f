package crossval

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// A trial trains one candidate on every fold.
//
// Without early stopping it has one stage. With it, the folds advance in stages, each twice as long, until their mean
// loss has stopped falling, and a last stage goes back to its best round. A fold that stopped on
// its own held-out rows would look better on them than it is.
type trial struct {
	candidate *Candidate
	models    []*foldModel
	rounds    int            // at which the stage ends
	last      bool           // the stage is the last
	curve     []boost.Report // after each round
}

type foldModel struct {
	dataset *boost.Dataset
	params  params.Params
	state   boost.State
	curve   []boost.Report
	result  *boost.Result
}

func newTrial(c *Candidate, p params.Params, datasets []*boost.Dataset) *trial {
	t := &trial{candidate: c, rounds: p.Rounds, last: true}
	if patience := c.Params.EarlyStopping; patience > 0 {
		t.rounds, t.last = min(p.Rounds, 2*min(patience, p.Rounds)), false
	}
	for _, d := range datasets {
		t.models = append(t.models, &foldModel{dataset: d, params: p})
	}
	return t
}

// complete runs the trials' stages, with that many models at a time.
func (s *search) complete(ctx context.Context, trials []*trial, atOnce int) error {
	trials = slices.Clone(trials)
	for len(trials) > 0 {
		folds := len(s.folds.names)
		err := inBatches(ctx, s.agg, len(trials)*folds, atOnce, func(i int, agg *aggregate.Aggregator) error {
			t, fold := trials[i/folds], i%folds
			return s.inFold(fold, t.models[fold].advance(ctx, agg, t.rounds, t.last, &s.progress))
		})
		if err != nil {
			return err
		}
		for _, t := range trials {
			t.extendCurve()
		}
		trials = slices.DeleteFunc(trials, func(t *trial) bool { return t.last })
		for _, t := range trials {
			t.planStage(&s.progress)
		}
	}
	return nil
}

func (m *foldModel) advance(ctx context.Context, agg *aggregate.Aggregator, rounds int, finish bool, progress *progress) error {
	p := m.params
	p.Rounds = rounds
	if rounds < len(m.curve) {
		m.state = m.state.Cut(rounds, m.dataset.Model.Outputs())
	}
	b, err := boost.NewBooster(ctx, agg, m.dataset, p, m.state)
	if err != nil {
		return err
	}
	for !b.Done() {
		report, err := b.Round(ctx)
		if err != nil {
			return err
		}
		m.curve = append(m.curve, report)
		progress.add(1)
	}
	m.state = b.State()
	if finish {
		m.result, err = b.Finish(ctx)
	}
	return err
}

func (t *trial) extendCurve() {
	for round := len(t.curve); round < t.rounds; round++ {
		var train, valid []metric.Report
		for _, m := range t.models {
			train = append(train, m.curve[round].Train)
			valid = append(valid, m.curve[round].Valid)
		}
		t.curve = append(t.curve, boost.Report{Rounds: round + 1, Train: mean(train), Valid: mean(valid)})
	}
}

// planStage applies the rule of early stopping to the mean loss.
func (t *trial) planStage(progress *progress) {
	p := t.candidate.Params
	best, stopped := 0, false
	for round, report := range t.curve {
		if report.Valid.Loss() < t.curve[best].Valid.Loss() {
			best = round
		}
		if round-best >= p.EarlyStopping {
			stopped = true
			break
		}
	}
	if !stopped && t.rounds < p.Rounds {
		t.rounds = min(2*t.rounds, p.Rounds)
		return
	}
	progress.add(int64((p.Rounds - t.rounds) * len(t.models)))
	t.rounds, t.last = best+1, true
	t.candidate.keepRounds(t.rounds)
}
