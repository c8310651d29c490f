package agents

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const train = "train --data site.csv --label disease --rounds 2 --model model.json "

// nothingRan checks that no site has started a process, and that no party has come to the hub to work.
func (f *federation) nothingRan() {
	f.t.Helper()
	for site := 1; site < parties; site++ {
		files, err := os.ReadDir(filepath.Join(f.dirs[site], "results"))
		check(f.t, err)
		if len(files) != 1 || f.entries(site, "started") != nil {
			f.t.Errorf("party-%d has started a job: %v", site, files)
		}
	}
	if strings.Contains(f.hub.log(), "party joined") {
		f.t.Errorf("a party has joined a job:\n%s", f.hub.log())
	}
}

func TestOneSitesRefusalNamesItsRuleAndStartsNothingAnywhere(t *testing.T) {
	f := prepare(t).start(submitter + "allow_subsets = true\n" + heart)
	f.startAgent(2, submitter+"min_leaf_rows = 12\nflags = ['label', 'rounds', 'min-leaf-rows', 'weight', 'positive-class', 'schema']\n"+heart+"ignore = ['chol']\n")
	f.write(0, "study.toml", "[columns]\nage = {}\n")
	const ok = "--dataset heart -- " + train + "--min-leaf-rows 12 "
	for _, c := range [][2]string{
		{"datasets", "--dataset lungs -- " + train},
		{"programs", "--program sh"},
		{"allow_subsets", "--parties party-1,party-2 " + ok},
		{"min_leaf_rows", ok + "--min-leaf-rows 11"},
		{"min_leaf_rows", "--dataset heart -- " + train},
		{"columns", ok + "--weight chol"},
		{"columns", ok + "--weight /etc/passwd"},
		{"flags", ok + "--max-depth 2"},
		{"flags", ok + "--positive-class ../site.csv"},
		{"schema", ok + "--schema study.toml"},
	} {
		f.run(0, "submit "+c[1]).exits(3).said("party-2 refuses (rule " + c[0] + "): ")
		if got := f.last(2, "refused"); got.Rule != c[0] || got.Submitter != "party-0" {
			t.Errorf("for %s the log has %+v", c[1], got)
		}
	}
	f.run(0, "submit --dataset heart --parties party-1,party-3 -- train --label disease --model model.json").exits(3).said("party-1 refuses (rule min_parties)")
	f.run(0, "submit -- "+train).exits(2).said("give --dataset NAME")
	f.run(0, "ledger").exits(2).said("give the ledger's file")
	f.run(3, "submit --parties party-1,party-2 "+ok).exits(3).said("party-1 refuses (rule submitters)")
	f.run(0, "submit "+ok+"communicator_secure_aggregation=off").exits(1).said("always use secure aggregation")
	// Nor does a mistake that the submitter can see cost any site a run.
	f.write(0, "wider.csv", "age,sex,cp,trestbps,chol,disease,bmi\n")
	f.write(0, "narrower.csv", "age,sex,cp,chol,disease\n")
	f.write(0, "wrong.csv", rows(0)+"old,1,1,1,1,1\n")
	f.startAgent(2, submitter+heart)
	for flags, words := range map[string]string{
		"--model absent/model.json": "cannot write --model", "--report site.csv": "would overwrite site.csv", "--data wrong.csv": "line 122",
		"--data wider.csv": `party-1 does not offer "bmi"`, "--data narrower.csv": `party-3 offers "trestbps"`, "--data /dev/null": "not a plain file",
	} {
		f.submit(train + flags).exits(1).said(words)
	}
	f.submit(train + "--budget 3").exits(2).said("need --epsilon")
	f.nothingRan()
	if f.entries(1, "withdrawn") == nil {
		t.Error("a site that had accepted did not log that the job came to nothing")
	}
	if log := f.read(1, "results", "agent.log"); strings.Contains(log, "study.toml") || strings.Contains(log, "model.json") {
		t.Errorf("a path has travelled:\n%s", log)
	}
}

const budgeted = submitter + "[datasets.heart]\npath = 'site.csv'\nschema = 'study.toml'\nepsilon_budget = 3.0\n"

func (f *federation) startPrivately() *federation {
	for site := 1; site < parties; site++ {
		f.write(site, "study.toml", "classes = [0, 1]\n[columns]\nage = { range = [20, 90] }\nsex = {}\ncp = {}\ntrestbps = {}\nchol = {}\n")
	}
	return f.start(budgeted)
}

func TestPrivateRunsSpendEachSitesBudgetUntilItRefuses(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	f.startPrivately()
	const private = "train --label disease --model model.json --ignore chol --ledger own.ledger --epsilon 2"
	f.submit(train).exits(3).said("party-1 refuses (rule allow_exact_sums)")
	f.run(1, "train --check --data site.csv --label disease --schema study.toml --ledger results/heart.ledger --epsilon 4").exits(1).said("past the budget of 3")
	f.submit("describe --by disease --ledger own.ledger --epsilon 1").exits(0)
	f.submit(private).exits(0)
	if model := f.read(0, "model.json"); f.result(2, "model.json") != model || !strings.Contains(model, "fedcomm_privacy") {
		t.Error("a site lacks the submitter's private model")
	}
	f.startAgent(2, budgeted)
	spent := f.read(2, "results", "heart.ledger")
	f.submit(private).exits(3).said("party-2 refuses (rule epsilon_budget)")
	if f.read(2, "results", "heart.ledger") != spent || strings.Count(spent, `"files"`) != 2 || len(f.entries(2, "started")) != 2 {
		t.Errorf("two runs should have started and been paid for, but the ledger has:\n%s", f.read(2, "results", "heart.ledger"))
	}
}

func TestLimitsOnRunsAndTimeHoldAcrossARestart(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	f.startHub()
	const policy = submitter + `allow_subsets = true
min_parties = 1
max_runs_per_day = 4
[programs.sleep]
command = ["sleep", "60"]
[programs.fail]
command = ["sh", "-c", "echo a patient; exit 9"]
`
	f.startAgent(1, "max_time = '200ms'\n"+policy)
	const program = "submit --parties party-1 --program "
	f.run(0, program+"sleep").exits(1).said("party-1 ended it (rule max_time)")

	f.startAgent(1, policy)
	failed := f.run(0, program+"fail").exits(1).said("it failed at party-1")
	if strings.Contains(failed.log(), "patient") || f.result(1, "job.log") != "a patient\n" {
		t.Errorf("what a job prints must stay in its log, but the submitter said:\n%s", failed.log())
	}

	sleeping := f.run(0, program+"sleep")
	sleeping.await("accepted")
	f.run(0, program+"fail").exits(3).said("rule max_jobs")
	f.agents[1].end(syscall.SIGKILL)
	before := f.read(1, "results", "agent.log")
	f.startAgent(1, policy)
	sleeping.exits(1).said("never repeated unasked")
	if !strings.HasPrefix(f.read(1, "results", "agent.log"), before) || f.last(1, "ended").State != "interrupted" {
		t.Error("the log was not kept whole, with the end of the job that died")
	}
	f.run(0, program+"fail").exits(1)
	f.run(0, program+"fail").exits(3).said("rule max_runs_per_day")
}
