package boost

import (
	"cmp"
	"context"

	"github.com/fedcomm/fedcomm/internal/boost/block"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/objective"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/sys/parallel"
)

// Margins applies a model to a frame, and returns margins[output][row].
func Margins(ctx context.Context, m *model.Model, f *frame.Frame, threads int) ([][]float32, error) {
	columns := make([]*frame.Column, len(m.Features))
	recoders := make([]func(dst, cells []float32) []float32, len(m.Features))
	for i, feature := range m.Features {
		columns[i] = f.Column(feature.Name)
		if columns[i] == nil || feature.Categorical != (columns[i].Kind == frame.Text) {
			return nil, &frame.Error{Source: f.Source, Column: feature.Name, Problem: "is missing, or of another kind than the model's feature"}
		}
		recoders[i] = columns[i].Recode(feature.Categories)
	}
	margins := make([][]float32, m.Outputs())
	for k := range margins {
		margins[k] = make([]float32, f.Rows)
	}
	parallel.For(threads, len(columns[0].Chunks), func(_, chunk int) {
		if ctx.Err() != nil {
			return
		}
		in, out := make([][]float32, len(columns)), make([][]float32, len(margins))
		for i, c := range columns {
			in[i] = c.Chunks[chunk]
			if c.Kind == frame.Text {
				in[i] = recoders[i](make([]float32, len(in[i])), in[i])
			}
		}
		for k := range out {
			out[k] = margins[k][chunk*frame.ChunkRows:][:len(in[0])]
		}
		m.Margins(out, in)
	})
	return margins, context.Cause(ctx)
}

// Evaluate measures a model's margins on one frame, with the columns that p names. Its AUC and concordance are exact.
func Evaluate(m *model.Model, f *frame.Frame, p params.Params, margins [][]float32) (metric.Report, error) {
	p.Objective = m.Objective
	p.Exposure, p.Event = cmp.Or(p.Exposure, m.Exposure), cmp.Or(p.Event, m.Event)
	if err := checkLabels(f, p); err != nil {
		return metric.Report{}, err
	}
	rows := &block.Set{Total: int64(f.Rows)}
	if err := load(rows, f, p, m); err != nil {
		return metric.Report{}, err
	}
	sizes := rows.WeightSizes()
	rows.Weights = sizes.ScaleTo(exactmath.FullBits, sizes.Bound(), rows.Total)
	states := rows.NewStates(m.Outputs(), false)
	for i, state := range states {
		for k := range margins {
			copy(state.Margins[k], margins[k][i*block.MaxRows:])
		}
	}
	if m.Objective == model.Cox {
		return objective.ExactSurvival(states), nil
	}
	pass := objective.Measure(m, rows, states, exactmath.Scales{}, false, 1)
	if ranker, ok := objective.Of(m).(objective.Ranker); ok {
		pass.Scores = exactScores(ranker, states, m.Outputs(), rows.Weights.Factor())
	}
	report := pass.Report(objective.Of(m).Metrics(), rows)
	for i := range report.Values {
		report.Values[i].Doubt = 0 // rows that share a cell really are tied
	}
	return report, nil
}

func exactScores(ranker objective.Ranker, states []*block.State, outputs int, weightFactor float64) (cells [][]int64) {
	byOutput, scores := make([][]metric.Scored, outputs), make([]float64, outputs)
	for _, state := range states {
		for row := range state.Rows {
			weight := exactmath.Quantise(state.Weight(row), weightFactor)
			positive := ranker.Rank(scores, state, row)
			for k, score := range scores {
				byOutput[k] = append(byOutput[k], metric.Scored{Score: score, Weight: weight, Positive: exactmath.Bit(k == positive)})
			}
		}
	}
	for _, rows := range byOutput {
		cells = append(cells, metric.ExactCells(rows))
	}
	return cells
}
