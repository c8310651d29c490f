package boost

import (
	"context"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/tree"
)

// A pipeline grows a booster's rounds several at a time.
//
// A new round chooses its splits by the gradients at provisional margins: those of the finished trees, plus the value
// of the node that a row has reached in each unfinished one. Its leaves get their values last, from the gradients
// at the true margins. So no tree depends on a later one, and those in flight can be dropped at any time.
type pipeline struct {
	*Booster
	schedule
	trip   int
	drafts []*tree.Draft // the oldest first
	spare  [][]*block.State
	others func() tree.Stumps // until the first root arrives
}

func newPipeline(b *Booster) (*pipeline, error) {
	fits := func(t model.Tree, values []float32) bool { return len(t) == len(values) }
	if !slices.EqualFunc(b.model.Trees, b.provisional, fits) {
		return nil, b.agg.Fail(b.params.Errorf("the rounds so far lack what {pipeline} needs to go on; to start afresh, every party needs an empty {checkpoint} folder"))
	}
	p := &pipeline{Booster: b, schedule: newSchedule(b.params)}
	p.trip = p.start(b.rounds())
	return p, nil
}

// round makes trips until one has finished a round, and waits for that round's metrics.
func (p *pipeline) round(ctx context.Context) error {
	for p.trip <= p.start(p.rounds())+p.depth {
		if err := p.advanceDrafts(ctx); err != nil {
			return err
		}
	}
	if err := p.finishOldest(ctx); err != nil {
		return err
	}
	m, err := p.measureRound(ctx)
	if err != nil {
		return err
	}
	metrics := p.agg.Start(ctx, aggregate.Histograms, m.walk)
	if err := p.advanceDrafts(ctx); err != nil {
		return err
	}
	if err := metrics.Wait(ctx); err != nil {
		return err
	}
	return p.record(m)
}

func (p *pipeline) finishOldest(ctx context.Context) error {
	oldest := p.drafts[0]
	if err := oldest.Wait(ctx); err != nil {
		return err
	}
	p.drafts = slices.Delete(p.drafts, 0, 1)
	p.spare = append(p.spare, oldest.Blocks())
	return p.addRound(oldest.Finish())
}

// advanceDrafts makes one trip. Each sum is sent as soon as it is built, and travels while the later ones are.
func (p *pipeline) advanceDrafts(ctx context.Context) error {
	for i, d := range p.drafts {
		if err := d.Wait(ctx); err != nil {
			return err
		}
		if p.others != nil {
			p.checkLabelsAgainst(p.others())
			p.others = nil
		}
		d.Deepen(ctx, p.agg)
		if p.trip == p.start(p.rounds()+i)+p.depth {
			d.SendLeaves(ctx, p.agg, p.scales[p.rounds()], p.data.Train.Total)
		}
	}
	next := p.rounds() + len(p.drafts)
	if p.trip == p.start(next) && next < p.params.Rounds {
		if err := p.startDraft(ctx, next); err != nil {
			return err
		}
	}
	p.trip++
	return nil
}

func (p *pipeline) startDraft(ctx context.Context, round int) error {
	if len(p.spare) == 0 {
		p.spare = append(p.spare, p.data.Train.NewStates(p.model.Outputs(), true))
	}
	states := p.spare[len(p.spare)-1]
	p.spare = p.spare[:len(p.spare)-1]
	finished := p.rounds()
	for finished > 0 && p.trip <= p.start(finished-1)+p.depth {
		finished-- // only just after resuming
	}
	p.setProvisionalMargins(states, finished)
	s := p.scales[finished]
	if err := p.setGradients(ctx, states, s); err != nil {
		return err
	}
	d := p.learner.StartDraft(ctx, p.agg, round, p.model.Outputs(), states, s)
	p.drafts = append(p.drafts, d)
	p.others = p.othersStumps(round, d.Roots)
	return nil
}

// setProvisionalMargins takes the number of rounds that are finished by the schedule. A resumed booster
// holds more than those, and plays them back as they stood in this trip, to get the bits of an uninterrupted run.
func (p *pipeline) setProvisionalMargins(states []*block.State, finished int) {
	outputs := p.model.Outputs()
	if finished < p.rounds() {
		trees := slices.Clone(p.model.Trees)
		for i := finished * outputs; i < len(trees); i++ {
			trees[i] = tree.AsDrafted(trees[i], p.provisional[i], p.trip-p.start(i/outputs))
		}
		p.setMargins(states, trees)
	} else {
		for i, state := range states {
			for k, margins := range p.train[i].Margins {
				copy(state.Margins[k], margins)
			}
		}
	}
	for _, d := range p.drafts {
		d.AddTo(states)
	}
}

// drop waits for the sums in flight, and discards their rounds. A nil pipeline has none.
func (p *pipeline) drop(ctx context.Context) error {
	if p == nil {
		return nil
	}
	for _, d := range p.drafts {
		if err := d.Wait(ctx); err != nil {
			return err
		}
	}
	p.drafts, p.spare = nil, nil
	return nil
}
