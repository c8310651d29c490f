package boosting

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/job"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/bridge"
)

// A Task is one request on its way. Its job runs on a goroutine, so that Python can
// print progress and handle signals on its own thread, between calls of [Task.Wait].
type Task struct {
	rows rows
	// err is the first failure. One in the input is kept until the start, when the other parties can be told.
	err    error
	result any
	cancel context.CancelCauseFunc // nil until it starts
	done   chan struct{}

	mu   sync.Mutex
	news News
}

// News is what has happened since the last.
type News struct {
	Notes    []string `json:"notes,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	Progress string   `json:"progress,omitempty"`
	Result   any      `json:"result,omitempty"` // only in the last
}

// New takes the model to apply or to continue, which may be nil.
func New(request Request, m *model.Model) *Task {
	p, err := request.parameters(m)
	return &Task{rows: rows{request: request, params: p, model: m, names: map[string]string{}}, err: err, done: make(chan struct{})}
}

// Add copies a column. Those of the training rows come first.
func (t *Task) Add(c Column) {
	if t.err == nil {
		t.err = t.rows.add(c)
	}
}

// Start begins to train, cross-validate or describe.
func (t *Task) Start(comm *communicator.Comm) {
	agg := aggregate.New(comm)
	t.spawn(func(ctx context.Context) (any, error) {
		if t.rows.request.private() {
			return t.runPrivately(ctx, agg)
		}
		data, err := t.data()
		if err != nil {
			return nil, agg.Fail(err)
		}
		if t.rows.request.Plan.LeaveSiteOut {
			err = bridge.RecordConsent(comm, "cv", "leave-site-out", "this party's rows are a fold, so the others see its own sums")
		}
		if err != nil {
			return nil, err
		}
		return t.run(ctx, agg, data)
	})
}

func (t *Task) spawn(work func(context.Context) (any, error)) {
	ctx, cancel := context.WithCancelCause(context.Background())
	t.cancel = cancel
	go func() {
		defer close(t.done)
		t.result, t.err = work(ctx)
	}()
}

// data is nil for a task that does not train.
func (t *Task) data() (*boost.Data, error) {
	r := &t.rows
	if t.err != nil {
		return nil, t.err
	}
	if err := r.finish(); err != nil || r.request.Command == "describe" || r.request.applies() {
		return nil, err
	}
	data, err := boost.NewData(r.train, r.params)
	if err != nil || r.valid == nil {
		return data, err
	}
	return data, data.SetValid(r.valid, r.params)
}

func (t *Task) run(ctx context.Context, agg *aggregate.Aggregator, data *boost.Data) (any, error) {
	r, o := &t.rows, t.options()
	if r.request.Command == "describe" {
		result, err := job.Describe(ctx, agg, job.Cohort{Frame: r.train, By: r.request.By, Withheld: r.withheld}, r.params, o)
		return result.Cohort, err
	}
	var result *job.Result
	var err error
	if r.request.Command == "cv" {
		runtime.GOMAXPROCS(o.Threads) // each model has a goroutine
		defer runtime.SetDefaultGOMAXPROCS()
		result, err = job.CrossValidate(ctx, agg, data, r.params, r.request.Plan, r.request.Refit, o)
	} else {
		result, err = job.Train(ctx, agg, data, r.params, o)
	}
	if err != nil {
		return nil, err
	}
	return r.outcome(result), nil
}

func (t *Task) options() job.Options {
	tell := func(change func(*News)) {
		t.mu.Lock()
		defer t.mu.Unlock()
		change(&t.news)
	}
	return job.Options{
		Threads: t.rows.request.threads(), Consume: true, Groups: t.rows.groups,
		Classifies: t.rows.request.Classifies, AllowReport: t.rows.request.AllowReport,
		Note:  func(text string) { tell(func(n *News) { n.Notes = append(n.Notes, text) }) },
		Warn:  func(text string) { tell(func(n *News) { n.Warnings = append(n.Warnings, text) }) },
		Round: func(report boost.Report, most int) { tell(func(n *News) { n.Progress = roundLine(report, most) }) },
		Search: func(done, most int64) {
			tell(func(n *News) { n.Progress = fmt.Sprintf("cross-validation: %d%% of %d rounds", 100*done/most, most) })
		},
	}
}

func roundLine(r boost.Report, most int) string {
	set, shown := "train", r.Train
	if r.Valid.Rows > 0 {
		set, shown = "valid", r.Valid
	}
	var parts []string
	for _, v := range shown.Values {
		parts = append(parts, fmt.Sprintf(v.Format, v.Value))
	}
	return fmt.Sprintf("round %d/%d: %s %s", r.Rounds, most, set, strings.Join(parts, ", "))
}

// Wait returns once the task has ended, or after the limit. A failure follows the warnings before it, which may explain it.
func (t *Task) Wait(limit time.Duration) (News, error) {
	var result any
	var err error
	select {
	case <-t.done:
		result, err = t.result, t.err
	case <-time.After(limit):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	news := t.news
	t.news = News{}
	if err == nil {
		news.Result = result
	}
	if news.Warnings != nil {
		return news, nil
	}
	return news, err
}

// Close ends the job, if it is running.
func (t *Task) Close() {
	if t.cancel != nil {
		t.cancel(errors.New("it was interrupted"))
		<-t.done
	}
}
