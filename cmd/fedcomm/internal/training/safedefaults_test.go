package training

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// marginsAt trains on rows of "a,w,y", and returns each output's margin where a is 0 and where it is 1.
func marginsAt(t *testing.T, bits, rows int, row func(i int) (a, w, y int)) [][]float32 {
	data := []byte("a,w,y\n")
	for i := range rows {
		a, w, y := row(i)
		data = fmt.Appendf(data, "%d,%d,%d\n", a, w, y)
	}
	p := defaults()
	p.Label, p.Weight, p.Rounds, p.LearningRate, p.GradientBits = "y", "w", 30, 0.3, bits
	m := mustTrain(t, &party{data: string(data), params: p}).Model
	margins := make([][]float32, m.Outputs())
	for k := range margins {
		margins[k] = make([]float32, 2)
	}
	m.Margins(margins, [][]float32{{0, 1}})
	return margins
}

func TestLightRowsAndRareClassesAreLearntAsWithFullGradients(t *testing.T) {
	for name, row := range map[string]func(int) (a, w, y int){
		"light rows": func(i int) (a, w, y int) {
			if i < 400 {
				return 1, 1, exactmath.Bit(i%10 > 0)
			}
			return 0, 1000, i % 2
		},
		"a rare class": func(i int) (a, w, y int) {
			if i == 0 {
				return 0, 10, 2
			}
			return i % 2, 10, i / 2 % 2
		},
	} {
		got, want := marginsAt(t, params.Auto, 5000, row), marginsAt(t, 24, 5000, row)
		for k := range want {
			for a := range want[k] {
				if math.Abs(float64(got[k][a]-want[k][a])) > 0.25 {
					t.Errorf("%s: output %d has the margin %g at a=%d, and %g with full gradients", name, k, got[k][a], a, want[k][a])
				}
			}
		}
	}
}

func TestOnlyAPartysOwnCheckpointLoosensItsDefaults(t *testing.T) {
	for flag, loosen := range map[string]func(*params.Params){
		"--min-leaf-rows 1":     func(p *params.Params) { p.MinLeafRows = 1 },
		"--min-category-rows 1": func(p *params.Params) { p.MinCategoryRows = 1 },
		"--max-depth 4":         func(p *params.Params) { p.MaxDepth = 4 },
		"--max-bins 256":        func(p *params.Params) { p.MaxBins = 256 },
	} {
		usual := defaults()
		usual.Label, usual.Categorical, usual.Rounds = "y", []string{"ward"}, 2
		loose := usual
		loosen(&loose)
		job := func(folder string, first, second params.Params) []*party {
			return keptIn(folder, []*party{
				{data: file(rowsFor(model.Binary, 300, 1)), params: first}, {data: file(rowsFor(model.Binary, 100, 2)), params: second},
			})
		}
		folder, strict := t.TempDir(), t.TempDir()
		want := mustTrain(t, job(folder, loose, loose)...)
		if r := mustTrain(t, job(folder, usual, usual)...); r.resumed != 2 {
			t.Errorf("%s: resumed from round %d", flag, r.resumed)
		}

		own := filepath.Join(folder, "rank-1.checkpoint")
		mustTrain(t, job(strict, usual, usual)...)
		put(t, own, files(t, strict)[filepath.Join(strict, "rank-1.checkpoint")])
		mustRefuse(t, job(folder, usual, usual), "give "+flag+" at rank 1")
		if err := os.Remove(own); err != nil {
			t.Fatal(err)
		}
		mustRefuse(t, job(folder, usual, usual), "give "+flag+" at rank 1")
		if !bytes.Equal(mustTrain(t, job(folder, usual, loose)...).File, want.File) {
			t.Errorf("%s: the remedy gave another model", flag)
		}
	}
}

func TestAnotherPartysCheckpointDoesNotLetLabelsThatAreNamesOut(t *testing.T) {
	p := testParams()
	rows := rowsFor(model.Multiclass, 100, 1)
	folder := t.TempDir()
	mustTrain(t, keptIn(folder, []*party{{data: file(rows), params: p}})...)
	names := withCell(rows, labelColumn, func(row int, _ string) string { return fmt.Sprint("patient ", row) })
	parties := keptIn(folder, []*party{{data: file(rows), params: p}, {data: file(names), params: p}})
	mustRefuse(t, parties, "looks like an identifier")
}

func TestAPartyWithoutAnObjectiveFollowsOnlyRegression(t *testing.T) {
	job := func(labels model.Objective, objectives ...model.Objective) (parties []*party) {
		for rank, o := range objectives {
			p := &party{data: file(rowsFor(labels, 100, uint64(rank))), params: testParams()}
			p.params.Objective = o
			parties = append(parties, p)
		}
		return parties
	}
	want := mustTrain(t, job(model.Binary, model.Regression, model.Regression)...)
	folder := t.TempDir()
	for _, resumed := range []int{0, 5} {
		got := mustTrain(t, keptIn(folder, job(model.Binary, "", model.Regression))...)
		if !bytes.Equal(got.File, want.File) || got.resumed != resumed {
			t.Errorf("it resumed from round %d, and trained a %s model with other bytes", got.resumed, got.Model.Objective)
		}
	}
	mustRefuse(t, job(model.Binary, "", model.Multiclass), "--objective is")
	mustRefuse(t, job(model.Binary, "", model.Regression, model.Poisson), "--objective is")

	words := job(model.Binary, model.Regression, "")
	words[1].data = file(rowsFor(model.Multiclass, 100, 1))
	mustRefuse(t, words, "holds classes, but another party's --objective is regression")
}
