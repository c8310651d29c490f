package crossval

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// Options are what each party chooses for itself. The functions must not be nil, and are called from many goroutines.
type Options struct {
	Threads int
	// Groups holds the result of [HashGroups], if the plan has a group.
	Groups []uint64
	// SamePath is [boost.Options.SamePath].
	SamePath bool
	Warn     func(string)
	// Progress gets the rounds that have been trained, of the most that all models can take.
	Progress func(done, most int64)
}

// A search is one run of a plan.
type search struct {
	agg      *aggregate.Aggregator
	rows     *boost.Rows
	options  Options
	bySite   bool
	folds    *folds
	progress progress
	result   Result
}

// Run tries each candidate on each fold of the prepared rows, which it leaves as they are.
// The parameters are those that were given, with the defaults still open.
func Run(ctx context.Context, agg *aggregate.Aggregator, rows *boost.Rows, p params.Params, plan Plan, o Options) (*Result, error) {
	// Folds have fewer rows than the final model, which must not take them to the defaults of a smaller table.
	if rows.Train.Total >= params.SmallTable {
		p = p.Or(rows.Params)
	}
	candidates, err := plan.candidates(p)
	if err != nil {
		return nil, err
	}
	s := &search{agg: agg, rows: rows, options: o, bySite: plan.LeaveSiteOut}
	if plan.LeaveSiteOut {
		s.folds, err = foldsBySite(ctx, agg, rows)
	} else {
		s.folds, err = foldsByHash(ctx, agg, rows, plan, o.Groups)
	}
	if err != nil {
		return nil, err
	}
	s.result = Result{Candidates: candidates, Folds: s.folds.names}
	s.progress.report = o.Progress
	for _, c := range candidates {
		s.progress.most += int64(c.Params.Rounds * len(s.folds.names))
	}
	for _, alike := range byDataset(candidates) {
		if err := s.try(ctx, alike); err != nil {
			return nil, err
		}
	}
	return &s.result, nil
}

// byDataset groups the candidates that can share their bins.
func byDataset(candidates []*Candidate) (groups [][]*Candidate) {
	places := map[string]int{}
	for _, c := range candidates {
		shaping := slices.DeleteFunc(slices.Clone(c.Flags), func(f Flag) bool {
			parameter, _ := params.Find(f.Name)
			return !parameter.ShapesData
		})
		key := fmt.Sprint(shaping)
		if _, seen := places[key]; !seen {
			places[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[places[key]] = append(groups[places[key]], c)
	}
	return groups
}

// try measures candidates that can share their bins.
func (s *search) try(ctx context.Context, candidates []*Candidate) error {
	datasets, err := s.binFolds(ctx, s.forFolds(candidates[0].Params))
	if err != nil {
		return err
	}
	var bytes int64
	for _, c := range candidates {
		for _, d := range datasets {
			bytes = max(bytes, d.BoosterMemory(c.Params))
		}
	}
	models, err := atOnce(ctx, s.agg, len(candidates)*len(datasets), bytes)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(candidates, max(models/len(datasets), 1)) {
		var trials []*trial
		for _, c := range batch {
			trials = append(trials, newTrial(c, s.forFolds(c.Params), datasets))
		}
		if err := s.complete(ctx, trials, models); err != nil {
			return err
		}
		for _, t := range trials {
			s.consider(t)
		}
	}
	return nil
}

// forFolds fixes what a fold must not infer from its own rows: the objective and the classes.
func (s *search) forFolds(p params.Params) params.Params {
	m := s.rows.Model
	p.Objective, p.EarlyStopping = m.Objective, 0
	if m.Classes == nil {
		return p
	}
	var schema study.Schema
	for _, f := range m.Features {
		schema.Columns = append(schema.Columns, study.Column{Name: f.Name})
	}
	schema = *cmp.Or(p.Schema, &schema)
	schema.Classes = m.Classes
	p.Schema = &schema
	return p
}

func (s *search) binFolds(ctx context.Context, p params.Params) ([]*boost.Dataset, error) {
	count := len(s.folds.names)
	batch, err := atOnce(ctx, s.agg, count, s.rows.BinningMemory())
	if err != nil {
		return nil, err
	}
	// A party hears of its unlike columns once, from a fold that trains on them.
	warning := 0
	if !slices.ContainsFunc(s.folds.of, func(fold int32) bool { return fold != 0 }) {
		warning = 1
	}
	datasets := make([]*boost.Dataset, count)
	err = inBatches(ctx, s.agg, count, batch, func(fold int, agg *aggregate.Aggregator) (err error) {
		o := boost.Options{Threads: max(s.options.Threads/count, 1), Resumable: true, Consume: true, LossOnly: true, SamePath: s.options.SamePath}
		if fold == warning {
			o.Warn = func(text string) { s.warn(fold, text) }
		}
		datasets[fold], err = s.binFold(ctx, agg, fold, p, o)
		return s.inFold(fold, err)
	})
	return datasets, err
}

func (s *search) binFold(ctx context.Context, agg *aggregate.Aggregator, fold int, p params.Params, o boost.Options) (*boost.Dataset, error) {
	train, valid := s.folds.split(fold)
	data, err := boost.NewData(s.rows.Train.Frame.Select(train), p)
	if err == nil {
		err = data.SetValid(s.rows.Train.Frame.Select(valid), p)
	}
	if err != nil {
		return nil, agg.Fail(err)
	}
	rows, err := boost.Prepare(ctx, agg, data, p, o)
	if err != nil {
		return nil, err
	}
	if s.options.Groups != nil {
		for i, row := range valid {
			// Only the bootstrap still needs these hashes, and it must draw whole groups.
			rows.Valid.Blocks[i/block.MaxRows].Hashes[i%block.MaxRows] = s.options.Groups[row]
		}
	}
	return rows.Bin(ctx, agg)
}

func (s *search) warn(fold int, text string) {
	if s.bySite {
		text = fmt.Sprintf("with %s held out, %s", s.folds.names[fold], text)
	}
	s.options.Warn(text)
}

func (s *search) inFold(fold int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("with %s held out: %w", s.folds.names[fold], err)
}

// consider records a finished trial, and keeps its margins if it is the best so far.
func (s *search) consider(t *trial) {
	c, r := t.candidate, &s.result
	for _, m := range t.models {
		c.Folds = append(c.Folds, m.result.Final.Valid)
	}
	c.Mean = mean(c.Folds)
	if r.Best != nil {
		place := cmp.Compare(slices.Index(r.Candidates, c), slices.Index(r.Candidates, r.Best))
		if cmp.Or(cmp.Compare(c.Mean.Loss(), r.Best.Mean.Loss()), place) > 0 {
			return
		}
	}
	r.Best, r.Curve, r.HeldOut = c, t.curve, nil
	r.Trees = &model.Model{Features: s.rows.Model.Features}
	for _, m := range t.models {
		r.Trees.Trees = append(r.Trees.Trees, m.result.Model.Trees...)
		r.HeldOut = append(r.HeldOut, m.result.Valid...)
	}
}
