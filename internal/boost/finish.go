package boost

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/model"
)

// Result is a finished model. All parties have the same.
type Result struct {
	Model *model.Model
	File  []byte // the encoded model
	Final Report // with early stopping, of the best round, after which the model is cut
	// Train and Valid hold the model's margins on this party's rows.
	Train, Valid []*block.State
}

// Finish cuts the model to its best round, measures it in full, and checks that all parties have the same.
func (b *Booster) Finish(ctx context.Context) (*Result, error) {
	if err := b.pipeline.drop(ctx); err != nil {
		return nil, err
	}
	d, m := b.data, &b.model
	if b.params.EarlyStopping > 0 && b.best+1 < b.rounds() {
		m.Trees = m.Trees[:(b.best+1)*m.Outputs()]
		b.setMargins(slices.Concat(b.train, b.valid), m.Trees)
	}
	train, valid, err := b.measure(ctx, b.scales[b.rounds()], true)
	if err != nil {
		return nil, err
	}
	err = b.agg.Sum(ctx, aggregate.Metrics, func(p *aggregate.Packer) {
		train.Walk(p, &d.Train)
		valid.Walk(p, &d.Valid)
	})
	if err != nil {
		return nil, err
	}
	b.checkOwnFit()
	r := &Result{Model: b.export(), Final: b.newReport(train, valid), Train: b.train, Valid: b.valid}
	r.File, err = r.Model.Encode()
	if err != nil {
		return nil, b.agg.Fail(err)
	}
	hashes, err := aggregate.Announce(ctx, b.agg, fmt.Sprintf("%x", sha256.Sum256(r.File)))
	if err != nil {
		return nil, err
	}
	rank := slices.IndexFunc(hashes, func(h string) bool { return h != hashes[0] })
	if rank >= 0 {
		return nil, fmt.Errorf("%s ended with another model than %s; check that both run the same build of fedcomm, and report this as a bug",
			b.agg.Describe(rank), b.agg.Describe(0))
	}
	return r, nil
}

// export returns the model as XGBoost reads it. Before 3.1, that has one base score
// for all outputs, so where there are several, theirs go into the first trees.
func (b *Booster) export() *model.Model {
	m := b.model
	if m.Outputs() == 1 || b.data.initial != nil {
		m.Trees = slices.Concat(b.data.initial, m.Trees)
		return &m
	}
	m.Trees = slices.Clone(m.Trees)
	for k, first := range m.Trees[:min(len(m.Trees), m.Outputs())] {
		m.Trees[k] = slices.Clone(first)
		for i := range first {
			m.Trees[k][i].Value += b.data.base[k]
		}
	}
	return &m
}
