package policy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

var everyone = []string{"a", "b", "c", "d"}

// models are those that the site holds, by digest.
var models = map[string]*model.Model{
	"plain":    {Objective: model.Binary, Features: []model.Feature{{Name: "age"}}, Trees: make([]model.Tree, 1)},
	"exposure": {Objective: model.Poisson, Exposure: "hiv", Trees: make([]model.Tree, 1)},
	"schema":   {Objective: model.Binary, Schema: new(study.Schema), Trees: make([]model.Tree, 1)},
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load makes site b, with a column of each kind that a rule looks for.
func load(t testing.TB, text string) (*Policy, Site, error) {
	p, err := parse(text)
	check(t, err)
	p.Dir = t.TempDir()
	table := "name,mrn,hiv,Age,sex,ward,illness,dose,disease\n"
	for i := range 60 {
		table += fmt.Sprintf("N%d,%d,%d,%d,%d,7,%s,%d.5,%s\n", i, 9000+i, i%2, 30+i%25, i%2, []string{"rare", "flu", "cold"}[min(i, 1+i%2)], i%30, []string{"yes", "no"}[min(i, 1)])
	}
	check(t, os.WriteFile(filepath.Join(p.Dir, "site.csv"), []byte(table), 0o600))
	check(t, os.WriteFile(filepath.Join(p.Dir, "study.toml"), []byte("classes = ['yes', 'no']\n[columns]\nage = {}\nsex = {}\n"), 0o600))
	profile, err := p.Datasets["heart"].Read(t.Context(), p.Dir)
	return p, Site{
		Name: "b", Roster: everyone, Profile: func(string) *Profile { return profile },
		Model: func(_, digest string) (*model.Model, string) { return models[digest], "earlier.json" },
		Fits: func(l ledger.Ledger, epsilon, delta float64) error {
			_, err := l.Fits(context.Background(), epsilon, delta)
			return err
		},
	}, err
}

// job reads a command such as "train label=disease". A flag that is repeated gets several values.
func job(line string) invite.Job {
	words := strings.Split(line, " ")
	j := invite.Job{Submitter: "a", Parties: everyone, WithRows: everyone, Dataset: "heart", Command: words[0], Flags: invite.Flags{}}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		j.Flags[name] = append(j.Flags[name], value)
	}
	return j
}

const train, cv = "train label=disease ", "cv label=disease "

func TestEachRuleRefusesWhatItShouldAndNoMore(t *testing.T) {
	for _, c := range []struct {
		rule, site, dataset, command string
		change                       func(*invite.Job)
	}{
		{command: train + "categorical=illness rounds=5 weight=age"},
		{rule: "submitters", change: func(j *invite.Job) { j.Submitter = "c" }},
		{rule: "datasets", change: func(j *invite.Job) { j.Dataset = "../heart" }},
		{rule: "commands", command: "predict"},
		{rule: "commands", site: "commands = ['describe']"},
		{rule: "commands", site: "commands = ['train']", command: train + "report=true"},
		{site: "commands = ['train', 'describe']", command: train + "report=true"},
		{rule: "allow_subsets", change: func(j *invite.Job) { j.Parties, j.WithRows = everyone[:3], everyone[:3] }},
		{site: "allow_subsets = true", change: func(j *invite.Job) { j.Parties, j.WithRows = everyone[:3], everyone[:3] }},
		{rule: "min_parties", change: func(j *invite.Job) { j.WithRows = everyone[:2] }},
		{rule: "min_parties", change: func(j *invite.Job) { j.WithValidation = everyone }},
		{rule: "min_parties", dataset: "valid = 'site.csv'", change: func(j *invite.Job) { j.WithValidation = everyone[:2] }},
		{dataset: "valid = 'site.csv'", change: func(j *invite.Job) { j.WithValidation = everyone[:3] }},

		{rule: "flags", command: train + "data=/etc/passwd"},
		{rule: "flags", command: train + "checkpoint=x"},
		{rule: "flags", command: train + "rename=hiv=age"},
		{rule: "flags", command: train + "report=../page.html"},
		{rule: "flags", command: cv + "model=/tmp/model.json"},
		{rule: "flags", command: train + "positive-class=/etc/passwd"},
		{rule: "flags", command: train + "positive-class=\x1b[2J"},
		{rule: "flags", command: train + "objective=--data"},
		{rule: "flags", command: train + "rounds=1 rounds=2"},
		{rule: "flags", command: train + "rounds=1.5"},
		{rule: "flags", command: train + "lambda=NaN"},
		{rule: "flags", command: train + "min-leaf-rows=-2147483648"},
		{rule: "flags", command: "train"},
		{rule: "flags", command: "describe rounds=3"},
		{rule: "flags", site: "flags = ['label', 'grid']", command: cv + "grid=max-depth=2,3"},
		{rule: "flags", command: cv + "grid=label=hiv,name"},
		{rule: "schema", command: train + "schema=study.toml"},

		{command: train + "init-model=plain"},
		{rule: "init_models", command: train + "init-model=earlier.json"},
		{rule: "schema", command: train + "init-model=schema"},
		{rule: "columns", command: "train label=age init-model=exposure"},
		{rule: "columns", command: "train label=age objective=poisson exposure=hiv"},
		{rule: "columns", command: "train label=age objective=cox event=hiv"},
		{rule: "columns", command: train + "monotone=hiv=1"},
		{command: "train label=age objective=cox event=sex monotone=dose=-1"},
		{rule: "columns", command: "train label=hiv"},
		{rule: "columns", command: train + "weight=HIV"},
		{rule: "columns", command: train + "categorical=sex categorical=hiv"},
		{rule: "columns", command: train + "categorical=sex,hiv"},
		{rule: "columns", command: cv + "group=hiv"},
		{rule: "columns", command: "describe by=hiv"},
		{rule: "columns", command: "train label=name objective=multiclass"},
		{rule: "columns", command: train + "categorical=mrn"},
		{rule: "columns", dataset: "group = 'mrn'", command: "train label=mrn"},
		{dataset: "group = 'mrn'", command: cv + "group=mrn"},
		{rule: "columns", dataset: "schema = 'study.toml'\nlabels = ['disease']", command: "train label=dose"},
		{rule: "columns", dataset: "schema = 'study.toml'"},
		{rule: "labels", command: "train label=mrn"},
		{rule: "labels", command: "train label=illness"},
		{rule: "labels", command: "train label=dose objective=multiclass"},
		{rule: "labels", command: "train label=age objective=multiclass"},
		{command: "train label=dose"},
		{dataset: "labels = ['illness']", command: "train label=illness"},
		{rule: "labels", dataset: "labels = ['illness']"},
		{rule: "weights", command: train + "weight=sex"},
		{dataset: "weights = ['sex']", command: train + "weight=sex"},
		{rule: "weights", dataset: "weights = ['sex']", command: train + "weight=age"},

		{rule: "min_leaf_rows", command: train + "min-leaf-rows=9"},
		{rule: "min_leaf_rows", site: "min_leaf_rows = 11"},
		{rule: "min_leaf_rows", command: cv + "min-leaf-rows=20 grid=min-leaf-rows=30,2"},
		{site: "min_leaf_rows = 11", command: cv + "grid=min-leaf-rows=30,11"},
		{rule: "min_category_rows", command: train + "min-category-rows=1"},
		{rule: "min_category_rows", site: "min_category_rows = 11", command: "describe"},
		{rule: "min_category_rows", site: "min_category_rows = 11", command: train + "min-category-rows=11 report=true"},
		{rule: "min_category_rows", site: "min_category_rows = 11", command: cv + "grid=min-category-rows=11,12"},
		{rule: "min_subsample", command: train + "subsample=0.002"},
		{rule: "min_subsample", command: cv + "subsample=1 grid=subsample=0.9,0.4"},
		{command: train + "subsample=0.5"},
		{site: "min_subsample = 0.1", command: train + "subsample=0.2"},
		{rule: "max_folds", command: cv + "folds=11"},
		{rule: "allow_leave_site_out", command: cv + "leave-site-out=true"},
		{rule: "allow_leave_site_out", command: cv + "group=ward"},
		{rule: "allow_leave_site_out", command: "describe by=ward"},
		{site: "allow_leave_site_out = true", command: cv + "leave-site-out=true"},
		{command: "describe by=disease"},

		{rule: "programs", change: func(j *invite.Job) { j.Program = "sh" }},
		{change: func(j *invite.Job) { j.Program, j.Parameters = "p", []byte(`{"rounds":1}`) }},
		{rule: "parameters", change: func(j *invite.Job) { j.Program, j.Parameters = "p", []byte(`{"path":1}`) }},
		{rule: "min_parties", site: "min_parties = 5", change: func(j *invite.Job) { j.Program, j.Parameters = "p", []byte(`{}`) }},
	} {
		p, site, err := load(t, who+c.site+"\n"+heart+"ignore = ['hiv']\n"+c.dataset+"\n[programs.p]\ncommand = ['true']\nparameters = ['rounds']")
		check(t, err)
		j := job(cmp.Or(c.command, "train label=disease"))
		if c.change != nil {
			c.change(&j)
		}
		plan, refusal := p.Decide(j, site)
		if got := cmp.Or(refusal, &invite.Refusal{}); got.Rule != c.rule || (plan == nil) != (refusal != nil) {
			t.Errorf("%q %q %+v\ngives %+v, not the rule %q", c.site, c.dataset, j, refusal, c.rule)
		}
	}
}

func TestABudgetAllowsOnlyPrivateRunsOnTheSitesTerms(t *testing.T) {
	const private = "[datasets.heart]\npath = 'site.csv'\nschema = 'study.toml'\nlabels = ['disease']\nepsilon_budget = 2\n"
	const unlabelled = "[datasets.heart]\npath = 'site.csv'\nschema = 'study.toml'\nepsilon_budget = 2\nignore = ['name', 'mrn', 'hiv', 'ward', 'illness', 'dose']\n"
	for _, c := range []struct{ rule, policy, command string }{
		{"", unlabelled, train + "epsilon=2"},
		{"labels", unlabelled, "train label=sex epsilon=1"},
		{"labels", private, "describe epsilon=1 by=sex"},
		{"", private, train + "epsilon=2"},
		{"", private, "describe epsilon=1 by=disease"},
		{"epsilon_budget", private, train + "epsilon=2.1"},
		{"allow_exact_sums", private, "train label=disease"},
		{"allow_exact_sums", private, "describe delta=1e-6"},
		{"flags", private, train + "epsilon=0"},
		{"flags", private, "describe epsilon=0"},
		{"flags", private, cv + "epsilon=1"},
		{"flags", private, train + "epsilon=1 colluders=0"},
		{"flags", private, train + "epsilon=1 budget=99"},
		{"flags", private, train + "epsilon=1 ledger=other"},
		{"max_epsilon", heart + "schema = 'study.toml'\nlabels = ['disease']", "describe epsilon=100"},
		{"max_epsilon", "max_epsilon = 0.5\n" + private, train + "epsilon=1"},
		{"max_delta", private, train + "epsilon=1 delta=0.001"},
		{"min_colluders", "min_colluders = 2\n" + private, train + "epsilon=1"},
		{"ledger", private + "ledger = 'site.csv'", train + "epsilon=1"},
		{"schema", heart, "describe epsilon=1"},
	} {
		p, site, err := load(t, who+c.policy)
		check(t, err)
		if _, refusal := p.Decide(job(c.command), site); cmp.Or(refusal, &invite.Refusal{}).Rule != c.rule {
			t.Errorf("%s gives %+v, not the rule %q", c.command, refusal, c.rule)
		}
	}
}

func TestADataSetWithABudgetIsNotOfferedWhileACellBreaksItsSchema(t *testing.T) {
	p, _, err := load(t, who+"[datasets.heart]\npath = 'site.csv'\nschema = 'study.toml'\nepsilon_budget = 2\n")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(p.Dir, "study.toml"), []byte("[columns]\nage = { range = [0, 50] }\n"), 0o600))
	if _, err := p.Datasets["heart"].Read(t.Context(), p.Dir); err == nil || !strings.Contains(err.Error(), "line 23") {
		t.Errorf("got %v", err)
	}
}

func TestTheCommandLineHasTheSitesSpellingsAndPaths(t *testing.T) {
	p, site, err := load(t, who+heart+"ignore = ['hiv']\ngroup = 'mrn'\nrename = { dose = 'mg, daily' }")
	check(t, err)
	j := job(train + "min-leaf-rows=010 weight=AGE ignore=ward ignore=HIV ignore=../elsewhere report=true")
	j.Flags["categorical"] = []string{"MG,  daily", "sex"}
	plan, refusal := p.Decide(j, site)
	if refusal != nil {
		t.Fatal(refusal)
	}
	want := []string{
		"train", "--data=site.csv", "--threads=0", "--rename=dose=mg, daily", "--ignore=hiv,mrn,name,ward",
		"--checkpoint=job/checkpoints", "--model=job/model.json", "--report=job/report.html",
		`--categorical="mg, daily",sex`, "--label=disease", "--min-category-rows=10", "--min-leaf-rows=10", "--weight=Age",
	}
	if got := plan("job"); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestAMisspeltColumnInThePolicyKeepsTheDataSetFromBeingOffered(t *testing.T) {
	if _, _, err := load(t, who+heart+"ignore = ['hvi']"); err == nil || !strings.Contains(err.Error(), "hvi") {
		t.Errorf("got %v", err)
	}
}

func TestAFileWithoutAHeaderOffersNoCells(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "site.csv"), []byte("N1,63,yes\nN2,41,no\n"), 0o600))
	if profile, err := (Dataset{Path: "site.csv"}).Read(t.Context(), dir); err == nil {
		t.Errorf("it offers %v", profile.names())
	}
}

// Whatever flags pass, the job reads the site's own file without the ignored column, and writes only in its folder.
func FuzzFlags(f *testing.F) {
	p, site, err := load(f, who+heart+"ignore = ['hiv']")
	check(f, err)
	for _, seed := range []string{train + "categorical=sex min-leaf-rows=12", cv + "grid=max-depth=2,3 group=age model=true", "describe by=sex report=true"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		plan, refusal := p.Decide(job(line), site)
		if refusal != nil {
			return
		}
		for _, arg := range plan("job")[1:] {
			name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
			sound := invite.Travels(name) && !strings.Contains(strings.ToLower(value), "hiv")
			switch name {
			case "data", "threads":
				sound = value == "site.csv" || value == "0"
			case "model", "checkpoint", "record", "report":
				sound = filepath.Dir(value) == "job"
			case "ignore":
				sound = strings.HasPrefix(value, "hiv,name")
			case "init-model":
				sound = value == "earlier.json"
			case "positive-class":
				sound = !filepath.IsAbs(value)
			}
			if !sound || !strings.HasPrefix(arg, "--") {
				t.Fatalf("%q has led to %q", line, arg)
			}
		}
	})
}
