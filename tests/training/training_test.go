// Package training tests fedcomm train, predict and evaluate as a user runs them.
package training

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// A desk is a folder in which commands run, with the example data in it.
type desk struct {
	*testing.T
	dir string
}

func newDesk(t *testing.T) desk {
	d := desk{t, t.TempDir()}
	if err := os.CopyFS(d.dir, os.DirFS(filepath.Join(testenv.Root(t), "examples", "data"))); err != nil {
		t.Fatal(err)
	}
	return d
}

func (d desk) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(d.Context(), testenv.Fedcomm(d), strings.Fields(line)...)
	cmd.Dir = d.dir
	return cmd
}

// run returns what the command printed, having checked its exit status.
func (d desk) run(status int, line string) (stdout, stderr string) {
	d.Helper()
	var out, log bytes.Buffer
	cmd := d.command(line)
	cmd.Stdout, cmd.Stderr = &out, &log
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		d.Fatalf("fedcomm %s: %v, want status %d\n%s", line, err, status, &log)
	}
	return out.String(), log.String()
}

func (d desk) read(name string) string {
	d.Helper()
	content, err := os.ReadFile(filepath.Join(d.dir, name))
	if err != nil {
		d.Fatal(err)
	}
	return string(content)
}

func (d desk) write(name, content string) {
	d.Helper()
	if err := os.WriteFile(filepath.Join(d.dir, name), []byte(content), 0o600); err != nil {
		d.Fatal(err)
	}
}

func (d desk) contains(text string, phrases ...string) {
	d.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			d.Errorf("want %q in:\n%s", phrase, text)
		}
	}
}

func TestStockXGBoostPredictsTheSameAndScikitLearnMeasuresTheSame(t *testing.T) {
	script := filepath.Join(testenv.Root(t), "tests", "training", "testdata", "xgboost_agrees.py")
	example := filepath.Join(testenv.Root(t), "examples", "python", "predict_with_xgboost.py")
	for name, python := range map[string]string{"3.2": testenv.Python(t), "newest": testenv.NewestXGBoost(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), python, script, testenv.Fedcomm(t), example)
			cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "OMP_NUM_THREADS=1", "COMMUNICATOR=local", "COMMUNICATOR_LOG_LEVEL=warn")
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

const threeSites = "run -n 3 train --data site-{rank}.csv --label diagnosis "

func TestThreeProcessesGiveThePooledModelOnEveryBackend(t *testing.T) {
	d := newDesk(t)
	pooled := d.read("site-0.csv")
	for _, name := range []string{"site-2.csv", "site-1.csv"} {
		_, rows, _ := strings.Cut(d.read(name), "\n")
		pooled += rows
	}
	d.write("pooled.csv", pooled)
	_, log := d.run(0, "train --data pooled.csv --label diagnosis --rounds 20 --model alone.json")
	d.contains(log, "trains alone")
	for _, backend := range []string{"federated", "tcp"} {
		out, log := d.run(0, threeSites+"--rounds 20 --model model.json communicator="+backend)
		d.contains(log, `569 rows and 30 features; binary, "malignant" against "benign"`, "round 20/20: train log loss")
		d.contains(out, "AUC", "Feature importance", "█")
		if d.read("model.json") != d.read("alone.json") || strings.Contains(log, "\r") {
			t.Errorf("%s gave another model, or drew a bar into a pipe", backend)
		}
	}
}

func TestTheRunRecordSaysWhoTookPartAndWhatLeft(t *testing.T) {
	d := newDesk(t)
	d.run(0, threeSites+"--model model.json --rounds 4 --max-depth 2")
	var record struct {
		Facts   map[string]string `json:"communicator_facts"`
		Parties []string
		Flags   map[string]string
		Model   struct{ SHA256 string }
		Sent    []struct {
			Kind         string
			Calls, Bytes int
		}
	}
	if err := json.Unmarshal([]byte(d.read("model.json.rank-2.record")), &record); err != nil {
		t.Fatal(err)
	}
	if record.Model.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(d.read("model.json")))) || record.Facts["roster_fingerprint"] == "" ||
		len(record.Parties) != 3 || record.Flags["rounds"] != "4" || len(record.Sent) != 4 {
		t.Fatalf("%+v", record)
	}
	for _, sent := range record.Sent {
		if sent.Bytes == 0 || sent.Kind == "histograms" && sent.Calls != 4*2 {
			t.Errorf("%+v", sent)
		}
	}
}

func TestAMalformedLineAtOneSiteIsNamedAsTheFirstCause(t *testing.T) {
	d := newDesk(t)
	d.write("site-2.csv", d.read("site-2.csv")+"SECRET"+strings.Repeat(",1", 29)+",benign\n")
	d.run(0, oneSite+"--model model.json")
	lastGood := d.read("model.json")
	_, log := d.run(1, threeSites+"--model model.json")
	lines := strings.Split(strings.TrimSpace(log), "\n")
	d.contains(lines[len(lines)-1], "rank 2 failed first", `site-2.csv, line 191, column "mean_radius"`)
	if strings.Contains(log, "SECRET") || d.read("model.json") != lastGood {
		t.Errorf("a cell was shown, or the model was replaced:\n%s", log)
	}
}

func TestAKilledJobResumesToTheSameModel(t *testing.T) {
	d := newDesk(t)
	const job = threeSites + "--rounds 100 --learning-rate 0.05 --max-depth 1 --max-bins 16 --subsample 0.7 "
	d.run(0, job+"--model clean.json")
	cmd := d.command(job + "--model resumed.json --checkpoint kept")
	log, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "round 10/"); {
	}
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	d.write("kept/.rank-1.checkpoint4711", "the start of a write that the kill cut short")
	_, notes := d.run(0, job+"--model resumed.json --checkpoint kept")
	if files, _ := os.ReadDir(filepath.Join(d.dir, "kept")); len(files) != 3 {
		t.Errorf("the checkpoint folder holds %v", files)
	}
	if !strings.Contains(notes, "resuming after round") && !strings.Contains(notes, "going back from round") {
		t.Errorf("the job did not resume:\n%s", notes)
	}
	if d.read("resumed.json") != d.read("clean.json") {
		t.Error("the model differs from that of an uninterrupted run")
	}
}

const patients = "id,name,age,ward,outcome\n=1+1,Ann,70,east,@ill\n007,Bob,30,west,well\n"

func TestTextIsRefusedByNameAndStaysTextInPredictions(t *testing.T) {
	d := newDesk(t)
	d.write("p.csv", patients)
	const train = "train --data p.csv --label outcome --model m.json --min-child-weight 0 --min-leaf-rows 1 --min-category-rows 1 "
	_, log := d.run(1, train)
	d.contains(log, `line 2, column "id"`, `"name", "ward"`, "--ignore")
	d.run(0, train+"--ignore id,NAME --categorical ward")
	out, _ := d.run(0, "predict --model m.json --data p.csv --keep id")
	d.contains(out, "id,prediction,probability\n'=1+1,'@ill,0.", "\n007,well,0.")
	out, _ = d.run(0, "evaluate --model m.json --data p.csv")
	d.contains(out, "2 rows", "accuracy 1.0000, AUC 1.0000")
	for _, flag := range []string{"--label Ward", "--weight ward"} {
		_, log = d.run(1, "evaluate --model m.json --data p.csv "+flag)
		d.contains(log, `"ward" is a feature`)
	}
}

func TestLabelsThatCannotBeClassesAreRefusedBeforeTheyAreShown(t *testing.T) {
	d := newDesk(t)
	d.write("0.csv", "x,y\n1,a\n2,b\n")
	for rows, want := range map[string]string{"1,SECRET\n2,b\n3,c\n": "needs two classes", "1,44054006\n2,44054007\n": "put a letter"} {
		d.write("1.csv", "x,y\n"+rows)
		_, log := d.run(1, "run -n 2 train --data {rank}.csv --label y --objective binary --model m")
		d.contains(log, want)
		for line := range strings.Lines(log) {
			if strings.HasPrefix(line, "[rank 0]") && strings.Contains(line, "SECRET") {
				t.Errorf("the other party saw a label: %s", line)
			}
		}
	}
}

func TestAFailedRunLeavesARecordOfWhatLeft(t *testing.T) {
	d := newDesk(t)
	_, log := d.run(2, "run -n 2 train --data site-0.csv --label diagnosis --model m")
	d.contains(log, "each row would count 2 times")
	d.run(1, "run -n 2 train --data site-{rank}.csv --label diagnosis --model m --early-stopping 3")
	records, _ := filepath.Glob(filepath.Join(d.dir, "m.rank-*.failed-*.record"))
	if len(records) != 2 {
		t.Fatalf("want a record from each party, got %q", records)
	}
	for _, path := range records {
		d.contains(d.read(filepath.Base(path)), `"failure": "--early-stopping needs validation rows`, `"calls": 1`)
	}
}

func TestCheckReportsWhatWouldBeSharedWithoutConnecting(t *testing.T) {
	d := newDesk(t)
	d.write("p.csv", patients)
	out, _ := d.run(0, "train --check --data p.csv --label outcome --ignore id,name,typo --categorical ward communicator=federated")
	d.contains(out, "2 rows", "30 to 70", `["east" "west"]`, `["@ill" "well"]`, `--ignore names "typo"`)
	if strings.Contains(out, "Ann") {
		t.Error("an ignored cell was shown")
	}
}

func TestMistakesInFlagsAreCaughtBeforeTraining(t *testing.T) {
	d := newDesk(t)
	const train = "train --data site-0.csv --label diagnosis "
	for flags, status := range map[string]int{
		"":                                     2,
		"--model m --max-depth 0":              2,
		"--model m --learning-rate NaN":        2,
		"--model m --objective logistic":       2,
		"--model m --categorical diagnosis":    2,
		"--model m --ignore x --categorical X": 2,
		"--model site-0.csv":                   1,
		"--model nowhere/m":                    1,
		"--model .":                            1,
	} {
		if _, log := d.run(status, train+flags); strings.Contains(log, "round 1") {
			t.Errorf("%s: trained first", flags)
		}
	}
}

func TestRanksOfALauncherCannotAllReadOneFile(t *testing.T) {
	d := newDesk(t)
	// launch gives what the ranks printed. Each reads one of the files, with no {rank} in its path.
	launch := func(command string, files ...string) (string, error) {
		address := testenv.FreeAddress(t, "127.0.0.1")
		outputs := make([]string, len(files))
		err := commtest.Each(len(files), func(rank int) error {
			cmd := d.command(command + " --label diagnosis --rounds 1 --data " + files[rank] + " communicator=tcp communicator_address=" + address)
			cmd.Env = append(os.Environ(), fmt.Sprint("OMPI_COMM_WORLD_RANK=", rank), fmt.Sprint("OMPI_COMM_WORLD_SIZE=", len(files)))
			out, err := cmd.CombinedOutput()
			outputs[rank] = string(out)
			return err
		})
		return strings.Join(outputs, ""), err
	}
	for _, command := range []string{"train --model m", "cv --folds 2"} {
		out, err := launch(command, "site-0.csv", "site-0.csv")
		if err == nil || !strings.Contains(out, "each row would count 2 times") {
			t.Errorf("%s on one file: %v\n%s", command, err, out)
		}
		out, err = launch(command, "site-0.csv", "site-1.csv") // of equal length
		if err != nil {
			t.Errorf("%s on two files: %v\n%s", command, err, out)
		}
	}
}
