package training

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
)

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

func TestAReportNeedsEveryPartysConsent(t *testing.T) {
	parties := deal(testParams(), 3, rowsFor(model.Binary, 100, 1), nil, 1)
	parties[0].options.report, parties[1].options.allowReport = true, true
	mustRefuse(t, parties, "--report at rank 0", "not allowed at rank 2;", "--allow-report")
	for kind, sent := range parties[2].result.traffic {
		if kind != int(aggregate.Names) && sent.Calls > 0 {
			t.Errorf("the party that did not agree has sent %s", aggregate.Disclosures[kind].Kind)
		}
	}
	parties[2].options.allowReport = true
	for _, asks := range []bool{true, false} {
		parties[0].options.report = asks
		sent := mustTrain(t, parties...).traffic
		if (sent[aggregate.Description].Calls > 0) != asks || (sent[aggregate.Assessment].Calls > 0) != asks {
			t.Errorf("with a report %v, the traffic is %v", asks, sent)
		}
	}
}
