// Package checkpoint lets parties go back to the last round that all of them hold.
// It makes and reads a checkpoint's bytes, and its caller keeps them.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/agree"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Store is where one party's checkpoint is kept.
type Store interface {
	// Load returns nil if there is none.
	Load() ([]byte, error)
	// String names it for people.
	String() string
}

// Job is a job that keeps checkpoints.
type Job struct {
	// From is the state that all parties share.
	From boost.State
	// Held is the number of rounds in this party's own checkpoint, which may be more.
	Held int

	store    Store
	saved    *checkpoint // nil if there is none
	identity checkpoint  // without rounds
}

// Open reads this party's checkpoint, if there is one. Its error ends the job for all.
func Open(agg *aggregate.Aggregator, p params.Params, store Store) (*Job, error) {
	j := &Job{store: store}
	content, err := store.Load()
	if content != nil && err == nil {
		j.saved, err = decode(content)
	}
	if err != nil {
		return nil, refuse(agg, p, store, err)
	}
	return j, nil
}

// Model returns a checkpoint's model, or nil if there is none that can be read.
func Model(store Store) *model.Model {
	content, err := store.Load()
	if err != nil {
		return nil
	}
	saved, err := decode(content)
	if err != nil {
		return nil
	}
	return saved.model
}

// Earlier is for [boost.Options].
func (j *Job) Earlier() *agree.Earlier {
	if j.saved == nil {
		return nil
	}
	e := &agree.Earlier{Flags: j.saved.Flags}
	for _, f := range j.saved.model.Features {
		keys := map[string]bool{}
		for _, name := range f.Categories {
			keys[frame.Key(name)] = true
		}
		e.CaseMatters = e.CaseMatters || len(keys) < len(f.Categories)
	}
	return e
}

// Resume checks every party's checkpoint against the job at hand. The rows must be resumable.
func (j *Job) Resume(ctx context.Context, agg *aggregate.Aggregator, rows *boost.Rows, note func(string)) error {
	p, saved, store := rows.Params, j.saved, j.store
	own := digests{rows.Train.Digest(), rows.Valid.Digest()}
	j.identity = checkpoint{Flags: p.Values(), OwnRows: own, AllRows: own, model: rows.Model}
	j.saved = nil
	if saved != nil {
		if err := saved.ownChanges(&j.identity, p); err != nil {
			return refuse(agg, p, store, err)
		}
	}
	all := &j.identity.AllRows
	err := agg.Sum(ctx, aggregate.Counts, func(packer *aggregate.Packer) {
		packer.Unsigned(&all.Data, 62)
		packer.Unsigned(&all.Valid, 62)
	})
	if err != nil {
		return err
	}
	if saved != nil && saved.AllRows != *all {
		return refuse(agg, p, store, errors.New("the other parties, or their rows, have changed"))
	}
	if saved != nil {
		j.Held = saved.rounds()
	}
	held, err := aggregate.Announce(ctx, agg, j.Held)
	if err != nil {
		return err
	}

	round, furthest := max(slices.Min(held), 0), slices.Max(held)
	if round < furthest {
		laggard := agg.Describe(slices.Index(held, slices.Min(held)))
		note(fmt.Sprintf("going back from round %d to round %d, the last that %s holds", furthest, round, laggard))
	} else if round > 0 {
		note(fmt.Sprintf("resuming after round %d", round))
	}
	if round > 0 {
		state := boost.State{Trees: saved.model.Trees, Scales: saved.Scales, Losses: saved.Losses, TrainLosses: saved.TrainLosses, Provisional: saved.Provisional}
		j.From = state.Cut(round, rows.Model.Outputs())
	}
	return nil
}

// Encode returns the checkpoint of a state.
func (j *Job) Encode(state boost.State) ([]byte, error) {
	c, m := j.identity, *j.identity.model
	m.Trees = state.Trees
	c.Scales, c.Losses, c.model = state.Scales, state.Losses, &m
	c.TrainLosses, c.Provisional = state.TrainLosses, state.Provisional
	return c.encode()
}

func refuse(agg *aggregate.Aggregator, p params.Params, store Store, cause error) error {
	const format = "cannot resume from %v: %w; to start afresh, every party needs an empty {checkpoint} folder"
	public := cause
	// A parameter's values may name a class, and the hub reads what the others are told.
	if changed, ok := errors.AsType[changedParameter](cause); ok {
		public = fmt.Errorf("%s has changed", changed.name)
	}
	_ = agg.Fail(p.Errorf(format, store, public))
	return p.Errorf(format, store, cause)
}

type changedParameter struct{ name, was, now string }

func (c changedParameter) Error() string {
	return fmt.Sprintf("%s was %.80q and is now %q", c.name, c.was, c.now)
}

// ownChanges says how the job that wrote c differs from the one at hand, as far as one party can tell.
func (c *checkpoint) ownChanges(now *checkpoint, p params.Params) error {
	was := params.Recorded(nil).Values() // for the parameters that are newer than the file
	maps.Copy(was, c.Flags)
	planned, _ := strconv.Atoi(was["rounds"]) // 0 is refused below
	for _, name := range slices.Sorted(maps.Keys(was)) {
		value, known := now.Flags[name]
		if !known {
			return fmt.Errorf("it has the flag %.40q, which this fedcomm lacks, so upgrade fedcomm", name)
		}
		if value != was[name] && (name != "rounds" || p.Rounds < planned) { // no tree depends on the rounds to come
			return changedParameter{p.Name(name), was[name], value}
		}
	}
	sameFeature := func(a, b model.Feature) bool {
		return frame.Key(a.Name) == frame.Key(b.Name) && a.Categorical == b.Categorical && slices.Equal(a.Categories, b.Categories)
	}
	switch a, b := c.model, now.model; {
	case !slices.EqualFunc(a.Features, b.Features, sameFeature):
		return errors.New("the features, their order at rank 0, or their categories have changed")
	case a.Objective != b.Objective || !slices.Equal(a.Classes, b.Classes):
		return errors.New("the classes have changed")
	case c.OwnRows.Data != now.OwnRows.Data:
		return p.Errorf("the rows in {data} have changed")
	case c.OwnRows.Valid != now.OwnRows.Valid:
		return p.Errorf("the rows in {valid} have changed")
	case c.rounds() > planned:
		return errDamaged
	}
	return nil
}
