package boost

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

// Options are what each party chooses for itself. None of them changes the model.
type Options struct {
	Threads    int
	Checkpoint string       // a folder, or "" for none; all parties or none must give one
	Note       func(string) // may be nil
	Progress   func(Round)  // may be nil
}

// Round holds the global metrics after a number of rounds.
type Round struct {
	Number       int
	Train, Valid Metrics
}

// Result is a finished model. All parties have the same, apart from Traffic and the times.
type Result struct {
	Model     *model.Model
	File      []byte // the encoded model
	Final     Round  // with early stopping, the best round, after which the model is cut
	Resumed   int    // rounds taken from a checkpoint
	RoundsRun int    // rounds grown in this run
	Traffic   Traffic
	Setup     time.Duration // agreeing and binning, which includes waiting for the others to read their files
	Boosting  time.Duration
}

// A job is one party's state while it trains.
type job struct {
	Params
	Options
	link
	data         *Data
	train, valid dataset
	model        *model.Model
	bins         []binning // by feature
	base         []float32 // by output

	// After r rounds there are r+1 scales. The metrics of a round arrive with the next round's first sum.
	scales []scales
	losses []float64 // on the validation rows after each round; 0 without any
	best   int       // index into losses of the lowest

	checkpoints    *checkpoints // may be nil
	histogramBins  int
	spare, scratch []*histogram
}

// Train trains one model together with comm's other ranks. It uses up the data.
// After a failure, the result holds only the traffic so far.
func Train(ctx context.Context, comm *communicator.Comm, data *Data, p Params, o Options) (*Result, error) {
	if err := p.Validate(); err != nil {
		Abort(comm, err)
		return new(Result), err
	}
	o.Threads = max(o.Threads, 1)
	j := &job{Params: p, Options: o, link: link{comm: comm}, data: data, model: new(model.Model)}
	r, err := j.run(ctx)
	if err != nil {
		r = new(Result)
		// Without an abort the hub would count the job as finished. The barrier lets each party come to the same error first.
		if _, told := errors.AsType[*communicator.Error](err); !told && ctx.Err() == nil && comm.Size() > 1 {
			_ = comm.Barrier(ctx) // it fails if a party has aborted already
			comm.Abort(errors.New("training failed; see the parties' output"))
		}
	}
	r.Traffic = j.traffic
	return r, err
}

func (j *job) run(ctx context.Context) (*Result, error) {
	start := time.Now()
	for _, step := range []func(context.Context) error{
		j.agree, j.agreeLabels, j.agreeCategories, j.loadRows, j.agreeBase, j.resume, j.binFeatures, j.prepare,
	} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	r := &Result{Model: j.model, Resumed: j.rounds(), Setup: time.Since(start)}
	err := j.boost(ctx)
	if err = errors.Join(err, j.checkpoints.save(j, true)); err != nil { // also after a failure, so that no round is lost
		return nil, err
	}
	r.RoundsRun, r.Boosting = j.rounds()-r.Resumed, time.Since(start)-r.Setup
	return r, j.finish(ctx, r)
}

func (j *job) note(format string, args ...any) {
	if j.Note != nil {
		j.Note(fmt.Sprintf(format, args...))
	}
}

func (j *job) rounds() int { return len(j.model.Trees) / j.model.Outputs() }

func (j *job) loadRows(ctx context.Context) error {
	j.note("%s", j.summary())
	err := j.train.load(j.data.Train, j.Params, j.model)
	if err == nil && j.data.Valid != nil {
		err = j.valid.load(j.data.Valid, j.Params, j.model)
	}
	if err != nil {
		return j.fail(err)
	}
	if j.Subsample < 1 || j.Checkpoint != "" {
		j.train.hashRows(j.model.Features)
	}
	if err := j.scaleWeights(ctx, &j.train); err != nil {
		return err
	}
	return j.scaleWeights(ctx, &j.valid)
}

func (j *job) summary() string {
	m := j.model
	task := "regression"
	switch m.Objective {
	case model.Binary:
		task = fmt.Sprintf("binary, %q against %q", m.Classes[1], m.Classes[0])
	case model.Multiclass:
		task = fmt.Sprintf("multiclass, with the classes %s", datafile.QuoteNames(m.Classes))
	}
	if j.Objective == "" {
		task += " (inferred from the labels; --objective overrides)"
	}
	return fmt.Sprintf("%d rows and %d features; %s", j.train.total, len(m.Features), task)
}

// prepare makes room for the rounds, and finds the first one's scales unless a checkpoint has them.
func (j *job) prepare(ctx context.Context) error {
	for f := range j.bins {
		b := &j.bins[f]
		for _, rows := range b.rows {
			b.rowBits = append(b.rowBits, uint8(bitsFor(rows)))
		}
		j.histogramBins += len(b.rows)
	}
	if err := j.checkLevel(0, len(j.base)); err != nil {
		return err
	}
	for _, b := range j.train.blocks {
		b.gradients, b.order = matrix[pair](len(j.base), b.rows), matrix[uint16](len(j.base), b.rows)
	}
	if j.replay(); len(j.scales) > 0 {
		return nil
	}
	sizes := j.train.measure(j.model, j.Threads, scales{}, false)
	err := j.sum(ctx, &j.traffic.Counts, func(p *packer) { sizes.walkSizes(p, j.train.total*int64(len(j.base))) })
	j.scales = []scales{j.nextScales(sizes, nil)}
	return err
}

// boost grows rounds until there are enough, or until the validation loss has stopped falling.
// A round takes one call for each level, and nothing else.
func (j *job) boost(ctx context.Context) error {
	for round := j.rounds(); ; round++ {
		s := j.scales[round]
		train := j.train.measure(j.model, j.Threads, s, false)
		valid := j.valid.measure(j.model, j.Threads, s, j.valid.total > 0 && j.model.Objective == model.Binary)
		var roots []*node
		account := &j.traffic.Metrics
		if round < j.Rounds {
			roots, account = j.plant(round), &j.traffic.Histograms
		}
		err := j.sum(ctx, account, func(p *packer) {
			train.walkMetrics(p, &j.train)
			valid.walkMetrics(p, &j.valid)
			train.walkSizes(p, j.train.total*int64(len(j.base)))
			for _, root := range roots {
				j.walkHistogram(p, root.histogram, nil, root.tree.slots, s)
			}
		})
		if err != nil {
			return err
		}
		if j.EarlyStopping > 0 && valid.weight == 0 {
			return errors.New("--early-stopping needs validation rows, and every one has weight 0; check --weight")
		}
		if round > 0 {
			r := j.roundOf(round, train, valid)
			if j.remember(*cmp.Or(r.Valid.LogLoss, r.Valid.RMSE, new(0.0))); j.Progress != nil {
				j.Progress(r)
			}
		}
		if round == j.Rounds || j.EarlyStopping > 0 && round-(j.best+1) >= j.EarlyStopping {
			return nil
		}

		// The gradients' true sizes are known by now, and narrow the deeper levels' sums.
		s.G.Bound = min(s.G.Bound, train.gSizes.bound())
		trees, err := j.grow(ctx, roots, s)
		if err != nil {
			return err
		}
		j.model.Trees, j.scales = append(j.model.Trees, trees...), append(j.scales, j.nextScales(train, trees))
		if err := j.checkpoints.save(j, false); err != nil {
			return err
		}
	}
}

func (j *job) roundOf(number int, train, valid *tally) Round {
	return Round{number, train.metrics(&j.train, j.model.Objective), valid.metrics(&j.valid, j.model.Objective)}
}

func (j *job) remember(loss float64) {
	if j.losses = append(j.losses, loss); loss < j.losses[j.best] {
		j.best = len(j.losses) - 1
	}
}

// finish cuts the model to its best round, measures it in full, and checks that all parties have the same.
func (j *job) finish(ctx context.Context, r *Result) error {
	m := j.model
	if j.EarlyStopping > 0 && j.best+1 < j.rounds() {
		m.Trees = m.Trees[:(j.best+1)*m.Outputs()]
		j.replay()
	}
	s := j.scales[j.rounds()]
	train, valid := j.train.measure(m, j.Threads, s, true), j.valid.measure(m, j.Threads, s, true)
	err := j.sum(ctx, &j.traffic.Metrics, func(p *packer) {
		train.walkMetrics(p, &j.train)
		valid.walkMetrics(p, &j.valid)
	})
	if err != nil {
		return err
	}
	r.Final = j.roundOf(j.rounds(), train, valid)

	if m.Objective == model.Multiclass {
		// Before 3.1, XGBoost has one base score for all classes, so theirs go into the first trees.
		for k, base := range j.base {
			for i := range m.Trees[k] {
				m.Trees[k][i].Value += base
			}
		}
	}
	if r.File, err = m.Encode(); err != nil {
		return j.fail(err)
	}
	hashes, err := announce(ctx, &j.link, fmt.Sprintf("%x", sha256.Sum256(r.File)))
	if err != nil {
		return err
	}
	if rank := slices.IndexFunc(hashes, func(h string) bool { return h != hashes[0] }); rank >= 0 {
		return fmt.Errorf("%s ended with another model than %s; check that both run the same build of fedcomm, and report this as a bug",
			j.comm.Describe(rank), j.comm.Describe(0))
	}
	return nil
}
