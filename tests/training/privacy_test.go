package training

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const (
	privately    = " --data {rank}.csv --schema study.toml --epsilon 3 "
	privateTrain = "train" + privately + "--label sick --model model.json "
)

// newPrivateDesk has three unlike sites, of which the second is empty, and keeps default ledgers to itself.
func newPrivateDesk(t *testing.T) desk {
	d := newDesk(t)
	t.Setenv("XDG_STATE_HOME", filepath.Join(d.dir, "state"))
	d.write("study.toml", "classes = ['no', 'yes']\n[columns]\nage = {range = [0, 150]}\ncost = {}\nward = {categories = ['a', 'b', 'c']}\n")
	random := rand.New(rand.NewPCG(1, 2))
	for rank, rows := range []int{3000, 0, 700, 2000} {
		var text strings.Builder
		text.WriteString("ward,age,cost,sick\n")
		for range rows {
			ward, age := random.IntN(2+rank%2), 20+5*rank+random.IntN(50)
			cost := []string{"", fmt.Sprint(age*100 + random.IntN(900))}[min(random.IntN(9), 1)]
			sick := map[bool]string{true: "yes", false: "no"}[float64(age+10*ward)+8*random.NormFloat64() > 55]
			fmt.Fprintf(&text, "%c,%d,%s,%s\n", 'a'+ward, age, cost, sick)
		}
		d.write(fmt.Sprint(rank, ".csv"), text.String())
	}
	return d
}

func (d desk) decode(text string, into any) {
	d.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		d.Fatalf("%v in\n%s", err, text)
	}
}

func (d desk) runsIn(ledger string) int {
	out, _ := d.run(0, "ledger --json "+ledger)
	var shown struct{ Total struct{ Runs int } }
	d.decode(out, &shown)
	return shown.Total.Runs
}

func TestAPrivateRunStatesItsGuaranteeEverywhereAndPaysForIt(t *testing.T) {
	d := newPrivateDesk(t)
	d.write("valid-0.csv", d.read("3.csv"))
	d.write("valid-1.csv", d.read("1.csv"))
	d.write("valid-2.csv", d.read("0.csv"))
	const command = "run -n 3 " + privateTrain + "--valid valid-{rank}.csv --ledger {rank}.ledger --budget 4.5 --report {rank}.html"
	out, _ := d.run(0, command)
	const against = "against the hub together with up to 1 of the 3 parties"
	for _, text := range []string{out, d.read("model.json"), d.read("model.json.rank-1.record"), d.read("2.html")} {
		d.contains(strings.Join(strings.Fields(text), " "), "epsilon 3 and delta 1e-05", against, "no outside review")
	}
	d.contains(out, "valid  about", "AUC 0.9", "0.ledger, now at epsilon 3 ")
	for _, exact := range []string{"global_metrics", "log loss", `id="cohort"`, `id="learning"`, "max-depth"} {
		if strings.Contains(out+d.read("model.json.rank-0.record")+d.read("0.html"), exact) {
			t.Errorf("the results have %q", exact)
		}
	}
	var record struct{ Files []map[string]any }
	d.decode(d.read("model.json.rank-0.record"), &record)
	if len(record.Files) != 2 || record.Files[0]["rows"] != nil || record.Files[1]["rows"] != nil {
		t.Errorf("the record has the files %v", record.Files)
	}
	first := d.read("model.json")
	out, _ = d.run(0, command+" communicator=tcp")
	d.contains(strings.Join(strings.Fields(out), " "), "Each of the 3 parties added all the noise")
	second := d.read("model.json")
	_, log := d.run(1, strings.Replace(command, "--budget 4.5", "", 1)) // the ledger has kept it
	d.contains(log, "past the budget of 4.5")
	if first == second || d.read("model.json") != second || d.runsIn("0.ledger") != 2 || d.runsIn("1.ledger") != 2 {
		t.Error("two runs gave one model, or the third was not refused in time")
	}
}

func TestWithoutALedgerACopyOfTheRowsIsStillCounted(t *testing.T) {
	d := newPrivateDesk(t)
	out, _ := d.run(0, privateTrain+"--check")
	d.contains(out, "3000 are likely to be enough", "to epsilon 3 at delta 1e-05, in 1 run", "Nothing was sent")
	out, _ = d.run(0, privateTrain+"--check --epsilon 0.02")
	d.contains(strings.Join(strings.Fields(out), " "), "likely to be too few")
	d.run(0, privateTrain)
	d.write("copy.csv", d.read("0.csv"))
	_, log := d.run(0, "describe"+privately+"--data copy.csv")
	d.contains(log, "stands at epsilon 4.")
	if runs := d.runsIn("state/fedcomm/default.ledger"); runs != 2 {
		t.Errorf("the ledger has %d runs", runs)
	}
}

func TestNoRowDecidesHowTheOthersAreRead(t *testing.T) {
	d := newPrivateDesk(t)
	d.write("study.toml", "classes = ['no', 'yes']\n[columns]\nage = {}\ncost = {}\n")
	rows := "age,cost,sick\n" + strings.Repeat("40.5,1.234,no\n51,2.345,yes\n", 50)
	d.write("points.csv", rows)
	d.write("slip.csv", rows+`40,"1,5",no`+"\n") // without privacy, the other costs would be in the thousands
	d.write("totals.csv", rows+"4575,178.95,Total\n")
	d.write("commas.csv", "age;cost;sick\n40;1,5;no\n")
	d.write("doubt.csv", "age;cost;sick\n40;1.234;no\n")
	for _, command := range []string{privateTrain, "describe" + privately + "--by sick "} {
		for file, want := range map[string]string{
			"slip.csv": "must not decide the decimal mark", "commas.csv": "give --decimal comma",
			"doubt.csv": "could be a decimal mark", "totals.csv": "delete the totals in line 102", "slip.csv --decimal point": "line 102",
		} {
			_, log := d.run(1, command+"--data "+file)
			d.contains(log, want)
		}
		d.run(0, command+"--data points.csv")
		d.run(0, command+"--data commas.csv --decimal comma")
	}
	_, log := d.run(1, privateTrain+"--data points.csv --valid slip.csv")
	d.contains(log, "must not decide the decimal mark")
	piped := d.command(privateTrain + "--data /dev/stdin") // which can be read only once
	piped.Stdin = strings.NewReader(rows)
	if out, err := piped.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAWarningAboutTheRowsStaysInTheLog(t *testing.T) {
	d := newPrivateDesk(t)
	rows := "ward,age,cost,sick\n"
	for id := range 500 {
		rows += fmt.Sprintf("a,40,%d,no\n", id+1)
	}
	d.write("0.csv", rows)
	out, log := d.run(0, privateTrain+"--report report.html")
	d.contains(log, "row id")
	if strings.Contains(out+d.read("report.html"), "row id") {
		t.Error("the summary or the report has the warning")
	}
}

func TestAPrivateDescriptionHasNoExactFigure(t *testing.T) {
	d := newPrivateDesk(t)
	type summary struct {
		Rows    int
		Columns []struct{ Mean float64 }
	}
	var tables [2]struct {
		summary
		Groups  []summary
		Own     *summary
		Privacy struct{ Epsilon float64 }
	}
	for i := range tables {
		out, _ := d.run(0, "run -n 3 describe"+privately+"--by sick --json --report {rank}.html")
		d.decode(out, &tables[i])
	}
	got := tables[0]
	if math.Abs(float64(got.Rows-3700)) > 150 || math.Abs(got.Columns[0].Mean-46.4) > 3 || got.Columns[0] == tables[1].Columns[0] ||
		len(got.Groups) < 2 || got.Own != nil || got.Privacy.Epsilon != 3 {
		t.Errorf("%+v", tables)
	}
	d.contains(d.read("1.html"), "Every figure has noise", "epsilon 3 and delta")
}

func TestTheOthersHearOnlyThatAPrivatePartyCannotStart(t *testing.T) {
	d := newPrivateDesk(t)
	d.write("bad.csv", d.read("2.csv")+"secret-ward,40,1,no\n")
	for flags, own := range map[string]string{"--data bad.csv": "line 702", "--ledger small.ledger --budget 1": "past the budget", "--ledger no/folder": "cannot use the ledger"} {
		address := testenv.FreeAddress(t, "127.0.0.1")
		party := func(rank int) string {
			return fmt.Sprintf("%s--ledger {rank}.ledger communicator=tcp communicator_address=%s communicator_world_size=2 communicator_rank=%d communicator_join_timeout=60s ", privateTrain, address, rank)
		}
		var log strings.Builder
		faulty := d.command(party(1) + flags)
		faulty.Stderr = &log
		if err := faulty.Start(); err != nil {
			t.Fatal(err)
		}
		_, heard := d.run(1, party(0))
		_ = faulty.Wait() // its log says how it ended
		d.contains(log.String(), own)
		d.contains(heard, "aborted the job: it cannot start; its own output says why")
		if strings.Contains(heard, own) || d.runsIn("0.ledger") != 0 {
			t.Errorf("%s: the other party paid, or heard\n%s", flags, heard)
		}
	}
}

func TestWhatWouldBreakTheGuaranteeIsRefusedByName(t *testing.T) {
	d := newPrivateDesk(t)
	const plain = "train --data 0.csv --label sick --model model.json "
	for line, want := range map[string]string{
		privateTrain + "--seed 0":                         "--seed cannot be used with --epsilon",
		privateTrain + "--rounds 100":                     "--rounds cannot be used with --epsilon",
		privateTrain + "--init-model old.json":            "--init-model cannot be used with --epsilon",
		privateTrain + "--checkpoint saved":               "--checkpoint cannot be used with --epsilon",
		privateTrain + "--epsilon 0":                      "--epsilon must be from 0.01 to 100",
		privateTrain + "--epsilon inf":                    "--epsilon must be from 0.01 to 100",
		privateTrain + "--delta 0":                        "--delta must be from",
		privateTrain + "--colluders 0":                    "--colluders must be at least 1",
		privateTrain + "--budget 3":                       "--budget needs --ledger",
		privateTrain + "--budget 0 --ledger l":            "--budget 0 allows no run",
		plain + "--epsilon 1":                             "--epsilon needs --schema",
		plain + "--delta 1e-6":                            "need --epsilon",
		plain + "--ledger l":                              "need --epsilon",
		"describe --data 0.csv --epsilon 0":               "--epsilon must be from",
		"cv" + privately + "--label sick":                 "cv cannot be used with --epsilon",
		"cv --data 0.csv --label sick --grid epsilon=1,2": "cannot be private",
	} {
		_, log := d.run(2, line)
		d.contains(log, want)
	}
	_, log := d.run(1, privateTrain+"--ledger model.json")
	d.contains(log, "the ledger and the model would both be")
}

func TestXGBoostPredictsTheSameFromAPrivateModel(t *testing.T) {
	testenv.Slow(t)
	d := newPrivateDesk(t)
	d.write("cost.toml", "[columns]\ncost = {}\nward = {categories = ['a', 'b', 'c']}\n")
	d.write("ward.toml", "classes = ['a', 'b', 'c']\n[columns]\nage = {}\ncost = {}\nsick = {categories = ['no', 'yes']}\n")
	for name, flags := range map[string]string{"sick": "", "age": "--schema cost.toml --objective regression", "ward": "--schema ward.toml"} {
		d.run(0, fmt.Sprintf("%s --label %s --model %[2]s.json %s", privateTrain, name, flags))
		out, _ := d.run(0, "predict --data 3.csv --model "+name+".json")
		d.write(name+".out", out)
	}
	script := filepath.Join(testenv.Root(t), "tests", "training", "testdata", "private_agrees.py")
	for _, python := range []string{testenv.Python(t), testenv.NewestXGBoost(t)} {
		cmd := exec.CommandContext(t.Context(), python, script, "sick", "age", "ward")
		cmd.Dir, cmd.Env = d.dir, append(os.Environ(), "OMP_NUM_THREADS=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", python, err, out)
		}
	}
}

func TestThePrivacyPagesExampleRuns(t *testing.T) {
	d := newDesk(t)
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "privacy.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, script, _ := strings.Cut(string(page), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", strings.ReplaceAll(script, "examples/data/", ""))
	cmd.Dir, cmd.Env = d.dir, append(os.Environ(), "PATH="+filepath.Dir(testenv.Fedcomm(t))+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	d.contains(string(out), "Total: epsilon 2.2")
}
