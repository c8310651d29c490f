package training

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// piped has enough rounds to fill the pipeline, and enough depth to thin the bins.
func piped(p *params.Params) { p.Pipeline, p.Rounds, p.MaxDepth, p.LearningRate = true, 40, 5, 0.1 }

func TestAPipelineOfAnyObjectiveLearnsAsWellAndResumesToTheSameBytes(t *testing.T) {
	testenv.Slow(t)
	for i, o := range model.Objectives {
		job := func(parties, rounds int, pipeline bool) []*party {
			return studyOf(o, parties, 2, func(p *params.Params) {
				piped(p)
				p.Rounds, p.Pipeline, p.MinLeafRows = rounds, pipeline, 10
				p.Subsample, p.Colsample = []float64{1, 0.8}[i%2], []float64{1, 1, 0.8}[i%3]
			})
		}
		want, plain := mustTrain(t, job(1, 40, true)...), mustTrain(t, job(1, 40, false)...)
		if a, b := want.Final.Train.Loss(), plain.Final.Train.Loss(); math.Abs(a/b-1) > 0.1 {
			t.Errorf("%s: the loss is %g, and %g without a pipeline", o, a, b)
		}
		folder, held := t.TempDir(), 0
		var got *result
		for _, rounds := range []int{1, 13, 36, 37, 40} {
			got = mustTrain(t, keptIn(folder, job(2, rounds, true))...)
			if got.resumed != held {
				t.Errorf("%s: resumed from round %d, not %d", o, got.resumed, held)
			}
			held = rounds
		}
		if !bytes.Equal(got.File, want.File) || !reflect.DeepEqual(got.Final, want.Final) {
			t.Errorf("%s: two parties that resumed have another result than one that did not", o)
		}
	}
}

func TestAPipelineTakesOneRoundTripATreeAndFewerBytes(t *testing.T) {
	testenv.Slow(t)
	p := testParams()
	piped(&p)
	rows := rowsFor(model.Binary, 3000, 1)
	sent := mustTrain(t, deal(p, 2, rows, nil, 1)...).traffic[aggregate.Histograms]
	p.Pipeline = false
	plain := mustTrain(t, deal(p, 2, rows, nil, 1)...).traffic[aggregate.Histograms]
	const slowStart = 40
	if sent.Trips > slowStart+p.Rounds+p.MaxDepth+1 || sent.Trips < p.Rounds || sent.Bytes > plain.Bytes*3/4 {
		t.Errorf("a pipeline sent %+v, and the same job without one %+v", sent, plain)
	}
}

// A regression's cover counts rows, so a threshold that missed its group's edge would show.
func TestAPipelinesLeavesAreTheUsualStepsOfTheRowsThatReachThem(t *testing.T) {
	testenv.Slow(t)
	p := testParams()
	piped(&p)
	p.GradientBits, p.MinLeafRows = 20, 5
	rows := withCell(rowsFor(model.Binary, 2000, 1), wardColumn, func(int, string) string { return "" })
	p.Objective, p.Categorical = model.Regression, nil
	m := mustTrain(t, deal(p, 2, rows, nil, 1)...).Model
	columns := make([][]float32, labelColumn+1)
	for _, row := range rows {
		for i, cell := range strings.Split(row, ",") {
			v := float32(math.NaN())
			_, _ = fmt.Sscan(cell, &v) // an empty cell stays missing
			columns[i] = append(columns[i], v)
		}
	}
	margins := slices.Repeat([]float32{m.Base}, len(rows))
	for round, tree := range m.Trees {
		numbered := slices.Clone(tree)
		for i := range numbered {
			numbered[i].Value = float32(i)
		}
		leaves := [][]float32{make([]float32, len(rows))}
		(&model.Model{Features: m.Features, Trees: []model.Tree{numbered}}).Margins(leaves, columns)
		counts, residuals := make([]float32, len(tree)), make([]float64, len(tree))
		for row, leaf := range leaves[0] {
			counts[int(leaf)]++
			residuals[int(leaf)] += float64(columns[labelColumn][row] - margins[row])
			margins[row] += tree[int(leaf)].Value
		}
		for i, n := range tree {
			want := p.LearningRate * residuals[i] / (float64(counts[i]) + p.Lambda)
			if n.Left == 0 && (n.Cover != counts[i] || counts[i] < 5 || math.Abs(float64(n.Value)-want) > 1e-6) {
				t.Fatalf("round %d: %g rows, whose step is %g, reach %+v", round, counts[i], want, n)
			}
		}
	}
}

func TestAPipelineStopsEarlyAndStaysMonotone(t *testing.T) {
	job := func(parties, rounds, patience int) []*party {
		return studyOf(model.Binary, parties, 1, func(p *params.Params) {
			piped(p)
			p.Rounds, p.EarlyStopping, p.Monotone = rounds, patience, []string{"a=1", "b=-1"}
		})
	}
	r := mustTrain(t, job(3, 200, 8)...)
	if r.roundsRun != r.Final.Rounds+8 || !bytes.Equal(r.File, mustTrain(t, job(1, r.Final.Rounds, 0)...).File) {
		t.Errorf("it kept %d of %d rounds, or they are not those of a shorter run", r.Final.Rounds, r.roundsRun)
	}
	if !follows(t, r.Model, "a", 1) || !follows(t, r.Model, "b", -1) {
		t.Error("the model is not monotone")
	}
}

func TestAPipelineIsRefusedWhereItCannotBeRight(t *testing.T) {
	mustRefuse(t, studyOf(model.Binary, 2, 1, func(p *params.Params) { p.Pipeline, p.LearningRate = true, 1 }), "--pipeline needs a --learning-rate")

	folder := t.TempDir()
	parties := keptIn(folder, studyOf(model.Binary, 2, 1, func(p *params.Params) { p.Pipeline = true }))
	mustTrain(t, parties...)
	for path, content := range files(t, folder) {
		put(t, path, rewritten(content, `"provisional_values":[[`, `"provisional_values":[[1,`))
	}
	mustRefuse(t, parties, "lack what --pipeline needs")
}
