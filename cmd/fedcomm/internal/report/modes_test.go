package report_test

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/checkpoint"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/private"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// table has those of its columns that are named.
func table(seed uint64, names ...string) *frame.Frame {
	const rows = 40
	random := rand.New(rand.NewPCG(seed, 1))
	cells := map[string][]float32{}
	for row := range rows {
		x := float32(random.NormFloat64()) + float32(row%2)
		for name, v := range map[string]float32{
			"x": x, "ward": float32(row % 3), "sick": float32(row % 2), "kind": float32(row / 2 % 3),
			"amount": x * x, "size": float32(1 + row%4), "event": float32(min(row%4, 1)),
		} {
			cells[name] = append(cells[name], v)
		}
	}
	cells["x"][0] = float32(math.NaN())
	f := &frame.Frame{Rows: rows}
	for _, name := range names {
		c := frame.Numbers(name, cells[name])
		if name == "ward" || name == "kind" {
			c.Kind, c.Words = frame.Text, []string{"a", "b", "c"}
		}
		f.Add(c)
	}
	return f
}

// A mode is one kind of job.
type mode struct {
	columns []string // the label first
	change  func(*params.Params)
	valid   bool
	run     runner
}

type runner func(context.Context, *aggregate.Aggregator, *boost.Data, params.Params) (*job.Result, error)

func train(o job.Options) runner {
	return func(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
		return job.Train(ctx, agg, data, p, o)
	}
}

func search(plan crossval.Plan, refit, report bool) runner {
	return func(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
		o := job.Options{Report: report}
		for row := range data.Train.Rows { // or the parties' equal rows would be too few to fold
			o.Groups = append(o.Groups, uint64(row)*0x9e3779b97f4a7c15)
		}
		return job.CrossValidate(ctx, agg, data, p, plan, refit, o)
	}
}

// leaveSiteOut gets past the count of each site's rows only if that is false, since the others echo this party's.
func leaveSiteOut(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
	_, _ = job.CrossValidate(ctx, agg, data, p, crossval.Plan{Folds: 2, LeaveSiteOut: true}, false, job.Options{})
	return new(job.Result), nil
}

func describe(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
	return job.Describe(ctx, agg, job.Cohort{Frame: data.Train, By: "ward"}, p, job.Options{Threads: 1})
}

var unlimited = private.Options{Spend: func(private.Guarantee) error { return nil }}

func trainPrivately(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
	training, err := private.NewTraining(data, p)
	if err != nil {
		return nil, err
	}
	r, err := training.Run(ctx, agg, unlimited)
	if err != nil {
		return nil, err
	}
	return &job.Result{Model: r.Model, Trained: &job.Trained{Result: boost.Result{Model: r.Model, File: r.File}}}, nil
}

func describePrivately(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
	description, err := private.NewDescription(data.Train, "ward", p)
	if err != nil {
		return nil, err
	}
	described, err := description.Run(ctx, agg, unlimited)
	if err != nil {
		return nil, err
	}
	return &job.Result{Params: p, Cohort: described.Table}, nil
}

// memory keeps a checkpoint.
type memory struct {
	*checkpoint.Job
	agg     *aggregate.Aggregator
	content []byte
}

func (m *memory) Load() ([]byte, error) { return m.content, nil }
func (*memory) String() string          { return "memory" }

func (m *memory) Open(p params.Params) (_ *agree.Earlier, err error) {
	m.Job, err = checkpoint.Open(m.agg, p, m)
	if err != nil {
		return nil, err
	}
	return m.Earlier(), nil
}

func (m *memory) Resume(ctx context.Context, rows *boost.Rows, note func(string)) (boost.State, error) {
	err := m.Job.Resume(ctx, m.agg, rows, note)
	return m.From, err
}

func (m *memory) Save(state boost.State, last bool) (err error) {
	if last {
		m.content, err = m.Encode(state)
	}
	return err
}

// resume trains, and goes on from the checkpoint for a further round.
func resume(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
	run := train(job.Options{Checkpoint: &memory{agg: agg}})
	if _, err := run(ctx, agg, data, p); err != nil {
		return nil, err
	}
	p.Rounds++
	return run(ctx, agg, data, p)
}

// extend trains, and adds to that model.
func extend(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data, p params.Params) (*job.Result, error) {
	first, err := plain(ctx, agg, data, p)
	if err != nil {
		return nil, err
	}
	p.InitModel = load(first.Trained.File)
	return plain(ctx, agg, data, p)
}

func withPrivacy(objective model.Objective, classes ...string) func(*params.Params) {
	return func(p *params.Params) {
		label := p.Label
		*p = params.Defaults()
		p.Label, p.Objective, p.Epsilon = label, objective, 10
		p.Schema = &study.Schema{Classes: classes, Columns: []study.Column{
			{Name: "x"}, {Name: "ward", Categories: []string{"a", "b", "c"}}, {Name: "amount", Range: &[2]float32{0, 20}},
		}}
	}
}

var plain, reported = train(job.Options{}), train(job.Options{Report: true})

// Saved inputs choose a mode by its place, so add new ones at the end.
var modes = []mode{
	{columns: []string{"sick", "x", "ward"}, run: plain},
	{columns: []string{"kind", "x"}, valid: true, run: plain, change: func(p *params.Params) { p.EarlyStopping, p.Subsample = 1, 0.8 }},
	{columns: []string{"amount", "x", "size"}, run: plain, change: func(p *params.Params) { p.Weight, p.Monotone, p.GradientBits = "size", []string{"x=1"}, 24 }},
	{columns: []string{"sick", "x"}, run: plain, change: func(p *params.Params) { p.Pipeline, p.Rounds, p.GradientBits = true, 8, 6 }},
	{columns: []string{"amount", "x", "size"}, run: plain, change: func(p *params.Params) { p.Objective, p.Exposure = model.Poisson, "size" }},
	{columns: []string{"amount", "ward"}, run: reported, change: func(p *params.Params) { p.Objective, p.MaxDepth = model.Tweedie, 1 }},
	{columns: []string{"amount", "x", "event"}, valid: true, run: reported, change: func(p *params.Params) { p.Objective, p.Event = model.Cox, "event" }},
	{columns: []string{"sick", "x"}, valid: true, run: reported},
	{columns: []string{"kind", "ward"}, run: reported},
	{columns: []string{"sick", "ward"}, run: resume},
	{columns: []string{"kind", "ward"}, run: extend},
	{columns: []string{"sick", "x", "ward"}, run: describe},
	{columns: []string{"sick", "x"}, run: search(crossval.Plan{Folds: 2, Group: "id", Grid: []string{"max-depth=1,2"}}, true, false), change: func(p *params.Params) { p.EarlyStopping = 1 }},
	{columns: []string{"amount", "x"}, run: search(crossval.Plan{Folds: 2, Group: "id"}, false, true)},
	{columns: []string{"sick", "x"}, run: leaveSiteOut},
	{columns: []string{"sick", "x", "ward"}, valid: true, run: trainPrivately, change: withPrivacy("", "0", "1")},
	{columns: []string{"amount", "x"}, valid: true, run: trainPrivately, change: withPrivacy(model.Regression)},
	{columns: []string{"amount", "x", "ward"}, run: describePrivately, change: withPrivacy("")},
}
