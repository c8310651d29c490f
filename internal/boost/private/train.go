package private

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/sitecheck"
	"github.com/fedcomm/fedcomm/internal/sys/memory"
)

// A Training is one party's rows, after every check that they can fail.
type Training struct {
	params       params.Params
	model        model.Model // with no trees
	train, valid labelled    // the second may have no frame
	validates    bool        // some party was given validation rows, as far as is known
	warnings     []string
}

type labelled struct {
	*frame.Frame
	labels []float32
}

// A Result is the same at every party, and all of it is covered by the guarantee.
type Result struct {
	Guarantee  Guarantee
	Model      *model.Model
	File       []byte
	Rows       int64       // of all parties, with noise
	Validation *Validation // nil unless there were enough validation rows to see through the noise
	Warnings   []string
}

// NewTraining checks a party's rows without the others. They must not hear its errors: see [CannotStart].
func NewTraining(data *boost.Data, p params.Params) (*Training, error) {
	if err := p.ValidatePrivate(); err != nil {
		return nil, err
	}
	m, err := agree.DeclaredModel(data.Features, p)
	if err != nil {
		return nil, err
	}
	t := &Training{params: p, model: *m, train: labelled{Frame: data.Train}, valid: labelled{Frame: data.Valid}, validates: data.Valid != nil}
	for _, set := range []*labelled{&t.train, &t.valid} {
		if set.Frame == nil {
			continue
		}
		set.labels, err = agree.Targets(set.Frame, set.Column(p.Label), m)
		if err != nil {
			return nil, err
		}
	}
	if err := memory.Check(t.Memory()); err != nil {
		return nil, fmt.Errorf("training %w; use a machine with more, or fewer rows, columns or classes", err)
	}
	t.warnings = append(data.Warnings(p), t.repeatedRows()...)
	return t, nil
}

// OwnWarnings depend on the rows, so they must stay out of all that may be passed on.
func (t *Training) OwnWarnings() []string { return t.warnings }

// Memory estimates what training takes besides the frames.
func (t *Training) Memory() int64 {
	const perRowAndOutput, perBinAndOutput = 8, 1400 // the second is mostly for writing two nodes
	rows, features, outputs := int64(len(t.train.labels)+len(t.valid.labels)), int64(len(t.model.Features)), int64(t.model.Outputs())
	return rows*(features+outputs*perRowAndOutput) + features*outputs*maxBins*perBinAndOutput
}

// repeatedRows only warns, since the others would see a refusal, which one row could decide.
func (t *Training) repeatedRows() (warnings []string) {
	if t.valid.Frame == nil {
		return nil
	}
	hashed := func(rows labelled) *block.Set {
		set := new(block.Set)
		set.Load(rows.Frame, rows.labels, nil, nil, nil)
		set.HashRows(t.model.Features)
		return set
	}
	repeated, tooMany := sitecheck.Repeated(hashed(t.train), hashed(t.valid))
	if !tooMany {
		return nil
	}
	const warning = "%d of the %d rows of %s are training rows too, so the validation figure may be too good; take them out of {data}"
	return []string{fmt.Sprintf(t.params.Text(warning), repeated, t.valid.Rows, t.valid.Source)}
}

// RowsNeeded is a rule of thumb for the rows over all parties under which the noise spoils much of the model.
func (t *Training) RowsNeeded(g Guarantee) int64 {
	const perDeviation = 30
	classes := max(float64(t.model.Outputs())/2, 1)
	return int64(perDeviation * classes * g.deviation(t.roundQuery()) / math.Sqrt(Rounds))
}

// Run trains with the other parties.
func (t *Training) Run(ctx context.Context, agg *aggregate.Aggregator, o Options) (*Result, error) {
	m, err := start(ctx, agg, t.params, agree.Task{}, t.model.Features, o)
	var r *Result
	if err == nil {
		r, err = t.run(ctx, m, o)
	}
	if err != nil {
		agg.GiveUp(ctx, err)
	}
	return r, err
}

func (t *Training) run(ctx context.Context, m *mechanism, o Options) (*Result, error) {
	t, err := t.agreeOnValidation(ctx, m.agg)
	if err != nil {
		return nil, err
	}
	f := &fitting{Training: t, counter: counter{m, t.train.Frame, max(o.Threads, 1)}, spread: 1}
	if err := f.prepare(ctx); err != nil {
		return nil, err
	}
	if err := f.boost(ctx, o.Progress); err != nil {
		return nil, err
	}
	trained, guarantee := t.model, model.Guarantee(m.Guarantee)
	trained.Privacy = &guarantee
	f.addTrees(&trained)
	r := &Result{Guarantee: m.Guarantee, Model: &trained, Rows: int64(f.rows)}
	if needed := t.RowsNeeded(m.Guarantee); r.Rows < needed {
		r.Warnings = append(r.Warnings, fmt.Sprintf(t.params.Text("the parties have about %d rows, and under about %d the noise "+
			"spoils much of the model; more rows, fewer features or a larger {epsilon} would help"), r.Rows, needed))
	}
	r.Validation, err = f.validate(ctx, r.Model)
	if err != nil {
		return nil, err
	}
	r.File, err = r.Model.Encode()
	if err != nil {
		return nil, err
	}
	return r, compareModels(ctx, m.agg, r.File)
}

func compareModels(ctx context.Context, agg *aggregate.Aggregator, file []byte) error {
	hashes, err := aggregate.Announce(ctx, agg, fmt.Sprintf("%x", sha256.Sum256(file)))
	for rank, hash := range hashes {
		if hash != hashes[0] {
			return fmt.Errorf("%s and %s ended with different models; check that all run the same version of fedcomm", agg.Describe(0), agg.Describe(rank))
		}
	}
	return err
}
