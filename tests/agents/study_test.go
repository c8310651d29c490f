package agents

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var trainings = flag.Int("trainings", 2, "how many models the study trains")

var variants = []string{
	"--categorical cp --max-depth 2 --min-leaf-rows 15",
	"--ignore chol --weight age --subsample 0.7 --seed 3 --pipeline",
	"--label age --objective cox --event disease --monotone cp=1",
	"--label cp --objective poisson --exposure age",
	"--learning-rate 0.3 --lambda 5 --positive-class 0",
	"--objective regression --colsample 0.5 --max-bins 16",
	"--label cp --objective multiclass --min-child-weight 2",
}

func TestAStudyRunsUntouchedAndGivesTheModelsOfRunsByHand(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t).start(submitter + heart)
	for _, command := range []string{
		"describe --data site.csv --by disease --categorical cp --json",
		"cv --data site.csv --label disease --rounds 3 --folds 3 --grid max-depth=2,3 --grid min-leaf-rows=10,20 --json --report page.html",
	} {
		got, want := f.submit(command).exits(0).stdout.String(), f.byHand(command).stdout.String()
		if got != want || !json.Valid([]byte(got)) || !strings.Contains(f.result(2, "run.record"), `"sent"`) {
			t.Errorf("%s gives\n%s\nbut by hand\n%s", command, got, want)
		}
	}
	if !strings.Contains(f.result(2, "report.html"), "<html") {
		t.Error("a site has no report")
	}
	var starts []time.Duration
	for i := range *trainings {
		train := fmt.Sprintf("train --data site.csv --label disease --rounds %d %s --model ", 3+2*i, variants[i%len(variants)])
		began := time.Now()
		submitted := f.submit(train + "model.json")
		submitted.await("features;") // all parties have joined, and agreed on their rows
		starts = append(starts, time.Since(began).Round(time.Millisecond))
		submitted.exits(0)
		f.byHand(train + "hand.json")
		f.sameModel()
	}
	slices.Sort(starts)
	t.Logf("from submit to the first round: median %v, longest %v", starts[len(starts)/2], starts[len(starts)-1])
	if got := len(f.entries(2, "ended")); got != *trainings+2 {
		t.Errorf("the log has the ends of %d jobs", got)
	}
}

func TestAnAnalystWithoutRowsOrSchemaGetsTheModelOfARunByHand(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	const schema = "classes = [0, 1]\n[columns]\nchol = { missing = [0] }\ncp = { categories = [1, 2, 3, 4] }\nAge = { range = [0.1, inf] }\n"
	for site := range parties {
		f.write(site, "study.toml", schema)
		f.write(site, "valid.csv", rows((site+1)%parties))
	}
	f.start(submitter + heart + "[datasets.study]\npath = 'site.csv'\nvalid = 'valid.csv'\nschema = 'study.toml'\nlabels = ['disease']\nallow_exact_sums = true\n")
	header, _, _ := strings.Cut(rows(0), "\n")
	f.write(0, "site.csv", header+"\n")
	f.write(0, "valid.csv", header+"\n")

	const train = "train --label disease --rounds 4 --colsample 0.6 "
	f.submit(train + "--ignore sex --model model.json").exits(0).said("no --data was given")
	f.byHand(train + "--ignore sex --data site.csv --model hand.json")
	f.sameModel()

	f.write(0, "earlier.json", f.read(0, "model.json"))
	f.submit(train + "--ignore sex --init-model earlier.json --model model.json").exits(0)
	if got := f.result(1, "model.json"); got != f.read(0, "model.json") || len(got) <= len(f.read(0, "earlier.json")) {
		t.Error("the sites did not continue their own copy of the model")
	}
	f.write(0, "earlier.json", f.read(0, "earlier.json")+" ")
	f.submit(train + "--ignore sex --init-model earlier.json --model model.json").exits(3).said("rule init_models")

	f.run(0, "submit --dataset study -- "+train+"--early-stopping 2 --model model.json").exits(0)
	f.byHand(train + "--early-stopping 2 --data site.csv --valid valid.csv --schema study.toml --model hand.json")
	f.sameModel()
}

func TestEachSiteReadsItsOwnFileInItsOwnWay(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	f.write(3, "site.csv", "age,sex,cp,trestbps,chol,disease\n")
	f.start(submitter + heart)
	own := "\uFEFFpatient;mrn;Alter;sex;cp;trestbps;chol;disease\r\n"
	for i, line := range strings.Fields(rows(1))[1:] {
		own += fmt.Sprintf("Name %d;%d;%s\r\n", i, i, strings.ReplaceAll(line, ",", ";"))
	}
	f.write(1, "own.csv", own)
	f.startAgent(1, submitter+"[datasets.heart]\npath = 'own.csv'\nvalid = 'own.csv'\nignore = ['mrn', 'chol']\nrename = { Alter = 'age' }\nallow_exact_sums = true\n")
	f.startAgent(2, submitter+heart+"ignore = ['sex']\n")

	// The job must do without each column that some site keeps back.
	const train = "train --data site.csv --label disease --ignore chol,sex --rounds 3 --model "
	f.submit(train + "model.json").exits(0).said("the validation rows of party-1 are left out")
	f.byHand(train + "hand.json")
	f.sameModel()

	explanation := f.run(1, "agent --policy policy.toml --check").exits(0).stdout.String()
	for _, want := range []string{"party-0 may start jobs at party-1", "never read: mrn", "look like names or identifiers: patient", "Nothing was sent"} {
		if !strings.Contains(explanation, want) {
			t.Errorf("--check does not say %q:\n%s", want, explanation)
		}
	}
	f.write(2, "wrong.toml", submitter+heart+"init_models = ['absent.json']\n")
	f.run(2, "agent --policy wrong.toml --check").exits(1).said("absent.json", "correct init_models")
}

func TestTheListAndTheStatusPageShowWhoIsOnline(t *testing.T) {
	f := prepare(t)
	f.startHub("--status", "127.0.0.1:0")
	f.startAgent(1, submitter+heart+"ignore = ['chol']\n[programs.mean]\ncommand = ['true']\n")
	f.startAgent(2, "submitters = ['party-1']\n"+heart)
	const want = `party-1: online
  data set heart: exact sums
    columns: age, sex, cp, trestbps, disease
  program mean
party-2: online
  party-2 refuses (rule submitters): party-0 may not submit here; ask the site to list it
party-3: offline
`
	if got := f.run(0, "submit --list").exits(0).stdout.String(); got != want {
		t.Errorf("the list is:\n%s", got)
	}
	shows := func(path, words string) bool {
		response, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(f.hub.log()) + path)
		check(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		check(t, err)
		return strings.Contains(string(page), words)
	}
	if !shows("/status.json", `"Online":"party-1 and party-2","Offline":"party-0 and party-3"`) || !shows("/metrics", `agent_online{party="party-2"`) {
		t.Error("the hub's pages do not show the agents")
	}
	f.run(1, "agent --policy policy.toml").exits(1).said("stop the other agent")
	f.agents[2].end(syscall.SIGTERM)
	f.agents[2].exits(0)
	eventually(t, "the page showed that an agent had gone", func() bool { return shows("/status.json", `"Online":"party-1"`) })
}

func TestAProgramGetsItsParametersAsAFileAndJoinsTheJob(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	script := fmt.Sprintf(`#!/bin/sh
echo "$# $(ulimit -d)" >"$FEDCOMM_RESULTS/given"
cp "$FEDCOMM_PARAMETERS" "$FEDCOMM_RESULTS/seen.json"
exec %s train --data site.csv --label disease --rounds 2 --model "$FEDCOMM_RESULTS/model.json"
`, testenv.Fedcomm(t))
	for site := range parties {
		f.write(site, "train.sh", script)
	}
	f.start(submitter + "max_memory = '1GiB'\n[programs.boost]\ncommand = ['./train.sh']\n")
	const parameters = `{"note":"$(touch owned); --model ../x"}`
	f.write(0, "parameters.json", "\uFEFF"+parameters+"\r\n")

	f.run(0, "submit --program boost --parameters parameters.json -- ./train.sh").exits(0)
	f.write(0, "hand.json", f.read(0, "model.json"))
	f.sameModel()
	if got := f.result(2, "seen.json"); got != parameters {
		t.Errorf("the program read %s", got)
	}
	if got := f.result(2, "given"); !strings.HasPrefix(got, "0 ") || runtime.GOOS == "linux" && got != "0 1048576\n" {
		t.Errorf("its number of arguments and its memory in KiB are %s", got)
	}

	f.run(0, "submit --program boost").exits(0)
	if f.result(1, "model.json") != f.result(3, "model.json") || f.result(1, "model.json") == f.read(0, "model.json") {
		t.Error("without the submitter, the sites did not train one model of their own")
	}
}
