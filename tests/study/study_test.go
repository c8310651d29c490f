// Package study tests fedcomm describe, cv and --report as a user runs them.
package study

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/browser"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// shell runs a script in a folder, with fedcomm on its path, and checks its exit status.
func shell(t *testing.T, dir string, status int, script string) (stdout, stderr string) {
	t.Helper()
	var out, log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(testenv.Fedcomm(t))+":"+os.Getenv("PATH"))
	cmd.Stdout, cmd.Stderr = &out, &log
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%s: %v, want status %d\n%s", script, err, status, &log)
	}
	return out.String(), log.String()
}

func contains(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in:\n%s", phrase, text)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestThePagesStudyRunsAndItsReportOpensInABrowser(t *testing.T) {
	root, dir := testenv.Root(t), t.TempDir()
	page, err := os.ReadFile(filepath.Join(root, "docs", "training.md"))
	check(t, err)
	check(t, os.Symlink(filepath.Join(root, "examples"), filepath.Join(dir, "examples")))
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		shell(t, dir, 0, block[1])
	}
	b := browser.Open(t, "file://"+filepath.Join(dir, "report.html"))
	contains(t, b.Eval("document.querySelector('#performance').innerText"), "95% interval", "This party", "AUC", "validation rows")
	contains(t, b.Eval("document.querySelector('#cohort').innerText"), "mean_radius", "diagnosis: malignant")
	contains(t, b.Eval("[...document.querySelectorAll('section')].at(-1).innerText"), "What left this party", "masked", "histograms")
	const drawn = "[...document.querySelectorAll('svg')].filter(s => s.getBoundingClientRect().height > 100 && s.querySelectorAll('path').length > 10).length"
	if got := b.Eval(drawn); got != "4" {
		t.Errorf("%s of the 4 figures are drawn", got)
	}
	if got := b.Eval("performance.getEntriesByType('resource').length + document.querySelectorAll('script, link, img, iframe').length"); got != "0" {
		t.Errorf("the page needs %s other things", got)
	}

	const markup = `<img src=x onerror=alert(1)></text></svg>`
	writeSites(t, dir, markup)
	shell(t, dir, 0, "fedcomm run -n 3 cv --data site-{rank}.csv --label y --group patient --ignore doctor --rounds 3 --folds 2 --report markup.html")
	b.Visit("file://" + filepath.Join(dir, "markup.html"))
	contains(t, b.Eval("document.querySelector('#cohort').innerText"), "age "+markup, "y: old "+markup)
	contains(t, b.Eval("document.querySelector('#importance svg').textContent"), "age <img src=x")
	if got, log := b.Eval("document.images.length"), b.Log(); got != "0" || len(log) > 0 {
		t.Errorf("names became %s images, and the console shows %v", got, log)
	}
}

// writeSites writes a young site, an empty one and an old one, and all their rows as pooled.csv. Some names end in a suffix.
func writeSites(t *testing.T, dir, suffix string) {
	random := rand.New(rand.NewPCG(1, 1))
	header := "patient,doctor,age " + suffix + ",dose,y\n"
	files := map[string]string{"site-0.csv": header, "site-1.csv": header, "site-2.csv": header, "pooled.csv": header}
	for row := range 300 {
		age, label := 20+row/5, []string{"young ", "middle ", "old "}[min(row+random.IntN(40), 299)/100]
		line := fmt.Sprintf("P%d,doctor %c,%d,%.2f,%s\n", row%120, 'A'+row%3, age, random.Float64(), label+suffix)
		files[fmt.Sprintf("site-%d.csv", 2*min(row/80, 1))] += line
		files["pooled.csv"] += line
	}
	for name, content := range files {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
}

func TestCrossValidationOnUnlikeSitesPrintsThePooledRowsJSON(t *testing.T) {
	dir := t.TempDir()
	writeSites(t, dir, "")
	const flags = " --label y --group patient --ignore doctor --rounds 5 --folds 3 --grid max-depth=1,2 --json"
	alone, _ := shell(t, dir, 0, "fedcomm cv --data pooled.csv --model alone.json"+flags)
	joint, _ := shell(t, dir, 0, "fedcomm run -n 3 cv --data site-{rank}.csv --model joint.json"+flags+"; cmp alone.json joint.json")
	type candidate struct {
		Flags   map[string]int
		LogLoss float64 `json:"log_loss"`
		AUC     float64
	}
	var result struct {
		Best       candidate
		Candidates []candidate
	}
	check(t, json.Unmarshal([]byte(joint), &result))
	if joint != alone || len(result.Candidates) != 2 || result.Best.Flags["max-depth"] == 0 || result.Best.AUC < 0.8 || result.Best.LogLoss == 0 {
		t.Errorf("three parties print %s, and one prints %s", joint, alone)
	}
	shell(t, dir, 0, "fedcomm run -n 3 cv --data site-{rank}.csv --label y --ignore patient,doctor --rounds 2 --leave-site-out")
	record, _ := shell(t, dir, 0, "cat cv-*.rank-2.record")
	contains(t, record, `"leave-site-out": "true"`, `"command": "cv"`)
}

func TestADescriptionNamesOnlyTheWordsThatWereAskedFor(t *testing.T) {
	dir := t.TempDir()
	writeSites(t, dir, "")
	out, _ := shell(t, dir, 0, "fedcomm run -n 3 describe --data site-{rank}.csv --by y --json --report cohort.html; cat cohort.html >&2")
	var table struct {
		Rows    int
		Own     struct{ Rows int }
		Groups  []struct{ Name string }
		Columns []struct {
			Name, Kind string
			Missing    int
			Mean       float64
		}
	}
	check(t, json.Unmarshal([]byte(out), &table))
	got := fmt.Sprint(table.Rows, table.Own.Rows, table.Groups, table.Columns[:3])
	if want := "300 80 [{middle} {old} {young}] [{patient withheld 0 0} {doctor withheld 0 0} {age numbers 0 49.5}]"; got != want || strings.Contains(out, "doctor A") {
		t.Errorf("got %s, want %s", got, want)
	}
	out, _ = shell(t, dir, 0, "fedcomm describe --data pooled.csv --categorical doctor")
	contains(t, out, "doctor A", "100 (33.3%)", "49.5 (17.3)")
}

func TestMistakesAreNamedAndLoseNoFile(t *testing.T) {
	dir := t.TempDir()
	writeSites(t, dir, "")
	const train = "fedcomm train --data pooled.csv --label y --ignore patient,doctor "
	for script, want := range map[string]string{
		train + "--model m.json --report pooled.csv":                                                                               "not a report of fedcomm's",
		train + "--model m.json --report m.json":                                                                                   "a name of its own",
		train + "--model m.json --report nowhere/r.html":                                                                           "create its folder",
		"fedcomm describe --data pooled.csv --by patient":                                                                          "1 to 20 values that each have 10 rows",
		"fedcomm describe --data pooled.csv --by nurse":                                                                            `"nurse"`,
		"fedcomm cv --data pooled.csv --label y --group y --ignore patient,doctor":                                                 "another flag uses",
		"fedcomm run -n 2 -- sh -c 'test {rank} = 0 && exec fedcomm describe --data site-0.csv; exec " + train + "--model m.json'": `same command, but it is "describe" at`,
	} {
		_, log := shell(t, dir, 1, script)
		contains(t, log, want)
	}
	shell(t, dir, 0, "test $(wc -l < pooled.csv) = 301 && test ! -e m.json")
}
