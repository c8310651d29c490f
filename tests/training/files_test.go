package training

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

const oneSite = "train --data site-0.csv --label diagnosis --rounds 2 "

func TestNoOutputReplacesAnotherKindOfFile(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.run(0, "keygen hub")
	d.run(0, "keygen a")
	d.run(0, "roster --address h:1 --hub hub.pub --out roster.json a.pub")
	d.write("notes.json", `{"learner": "mine"}`)
	d.write("m.json.rank-0.record", "my notes")
	if err := os.Symlink("a.key", filepath.Join(d.dir, "link")); err != nil {
		t.Fatal(err)
	}
	for flags, file := range map[string]string{
		"--model a.key": "a.key", "--model link": "a.key", "--model roster.json": "roster.json", "--model site-1.csv": "site-1.csv",
		"--model notes.json": "notes.json", "--model m.json": "m.json.rank-0.record",
		"--model new.json communicator=local communicator_timeline=a.key": "a.key",
	} {
		before := d.read(file)
		_, log := d.run(1, oneSite+flags)
		if d.read(file) != before || !strings.Contains(log, "is not a") || strings.Contains(log, "round 1") {
			t.Errorf("%s: the file changed, or it trained first:\n%s", flags, log)
		}
	}
	_, log := d.run(1, oneSite+"--checkpoint kept --model kept/rank-0.checkpoint")
	d.contains(log, "taken for a checkpoint")
	for range 2 {
		d.run(0, oneSite+"--model again.json communicator=local communicator_timeline=trace.json")
	}
}

// Rank 1 has nobody to join, so it can fail at once only if it tries its paths first.
func TestPathsAreTriedBeforeJoining(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	alone := " communicator=tcp communicator_rank=1 communicator_world_size=2 communicator_join_timeout=20s communicator_address=" + testenv.FreeAddress(t, "127.0.0.1")
	for flags, want := range map[string]string{
		"--model m --checkpoint site-0.csv/kept": "cannot write in the --checkpoint folder",
		"--model nowhere-{rank}/m":               "cannot write --model nowhere-1/m",
		"--model m --valid absent-{rank}.csv":    "absent-1.csv",
	} {
		_, log := d.run(1, oneSite+flags+alone)
		d.contains(log, want)
	}
}

// limited runs a command under a shell's ulimit, and returns its output and exit status.
func (d desk) limited(limit, line string) (string, int) {
	cmd := exec.CommandContext(d.Context(), "sh", "-c", fmt.Sprintf(`ulimit %s && exec "$0" %s`, limit, line), testenv.Fedcomm(d))
	cmd.Dir = d.dir
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestAPartyWithNoRoomForTheModelStillGetsItsRecord(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	job := "train --data site-{rank}.csv --label diagnosis --model m{rank} communicator=tcp communicator_plugin_channel=grpc " +
		"communicator_world_size=2 communicator_address=" + testenv.FreeAddress(t, "127.0.0.1")
	other := d.command(job + " communicator_rank=0")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	log, status := d.limited("-f 16", job+" communicator_rank=1 communicator_shared_memory=off")
	err := other.Wait()
	records, _ := filepath.Glob(filepath.Join(d.dir, "m1.rank-1.failed-*.record"))
	if err != nil || status != 1 || len(records) != 1 {
		t.Fatalf("%v, status %d, records %q:\n%s", err, status, records, log)
	}
	d.contains(d.read(filepath.Base(records[0])), `"failure": "cannot write the model`, `"sha256"`, `"kind": "histograms"`)
}

func TestInputThatCannotFitGetsAShortRefusal(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	var rows strings.Builder
	rows.WriteString("x,y\n")
	for i := range 500_000 {
		fmt.Fprintf(&rows, "%d,%d\n", i%7, i%255)
	}
	d.write("classes.csv", rows.String())
	if err := os.Mkdir(filepath.Join(d.dir, "kept"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, size := range map[string]int64{"huge.json": 6 << 30, "large.json": 1 << 30, "kept/rank-0.checkpoint": 6 << 30} {
		d.write(name, "")
		if err := os.Truncate(filepath.Join(d.dir, name), size); err != nil {
			t.Fatal(err)
		}
	}
	const classes = "train --data classes.csv --label y --objective multiclass --threads 1 "
	for line, want := range map[string]string{
		classes + "--model m":                          "training needs about 3.",
		"predict --data site-0.csv --model huge.json":  "larger than the 2.0 GiB allowed",
		"predict --data site-0.csv --model large.json": "needs about 4.0 GiB more memory",
		oneSite + "--model m --checkpoint kept":        "larger than the 2.0 GiB allowed",
	} {
		log, status := d.limited("-d 1000000", line)
		if status != 1 || !strings.Contains(log, want) || strings.Count(log, "\n") > 5 {
			t.Errorf("%s: status %d, want %q in:\n%.2000s", line, status, want, log)
		}
	}
	out, _ := d.run(0, classes+"--check --rounds 1")
	d.contains(out, "would take up to about 3.")
}

func TestPredictReadsAFileAsTheSchemaDid(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("study.toml", "[columns]\nmean_radius = { range = [5, 30], missing = [0] }\nmean_texture = {}\n")
	d.run(0, oneSite+"--schema study.toml --model m.json")
	d.write("new.csv", "radius,mean_texture\n0,20\n,20\n5,20\n")
	out, _ := d.run(0, "predict --model m.json --data new.csv --rename radius=mean_radius")
	if lines := strings.Split(out, "\n"); lines[1] != lines[2] || lines[1] == lines[3] {
		t.Errorf("0 is not read as missing:\n%s", out)
	}
	d.write("new.csv", "mean_radius,mean_texture\n10,20\n310,20\n")
	_, log := d.run(1, "predict --model m.json --data new.csv")
	d.contains(log, "line 3", "range of 5 to 30")
}

func TestWarningsReachTheLogTheSummaryAndTheRecordOfTheirPartyAlone(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	header, rows, _ := strings.Cut(d.read("site-1.csv"), "\n")
	d.write("site-1.csv", header+"\n90"+strings.ReplaceAll(strings.TrimSpace(rows), "\n", "\n90"))
	d.write("valid-0.csv", d.read("site-2.csv"))
	for _, empty := range []string{"site-2.csv", "site-3.csv", "valid-1.csv", "valid-2.csv", "valid-3.csv"} {
		d.write(empty, header)
	}
	out, log := d.run(0, "run -n 4 train --data site-{rank}.csv --valid valid-{rank}.csv --label diagnosis --rounds 2 --model m")
	const warning = `column "mean_radius" is far out of line`
	d.contains(log, "[rank 1] warning: "+warning, "[rank 0] warning: only two parties have rows", "only one party has validation rows")
	d.contains(out, "Warnings for this party", warning)
	d.contains(d.read("m.rank-1.record"), "far out of line")
	if strings.Contains(d.read("m.rank-2.record"), "far out of line") {
		t.Error("a party without rows was told too")
	}
}

func TestAWorkbookAndALegacyFileWithTotalsGiveTheCleanModel(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	book, clean, legacy := excelize.NewFile(), "ward,rate,cost\n", "Station;rate;cost\n"
	_, err := book.NewSheet("Stays")
	err = errors.Join(err, book.SetCellValue("Sheet1", "A1", "Notes"), book.SetSheetRow("Stays", "A1", &[]any{"ward", "rate", "cost"}))
	var rates, costs int
	for i := range 90 {
		ward, rate, cost := []string{"Z\u00fcrich", "Bern"}[i%2], 3+i%7, 1000+i*i%311
		clean += fmt.Sprintf("%s,%d.5,%d\n", ward, rate, cost)
		legacy += fmt.Sprintf("%s;%d,5 %%;%d \x80\n", strings.ReplaceAll(ward, "\u00fc", "\xfc"), rate, cost)
		err = errors.Join(err, book.SetSheetRow("Stays", fmt.Sprint("A", i+2), &[]any{ward, float64(rate) + 0.5, cost}))
		rates, costs = rates+rate, costs+cost
	}
	if err := errors.Join(err, book.SaveAs(filepath.Join(d.dir, "book.xlsx"))); err != nil {
		t.Fatal(err)
	}
	d.write("clean.csv", clean)
	d.write("legacy.csv", legacy+fmt.Sprintf("Summe;%d %%;%d \x80\n", rates+45, costs))
	const train = "train --label cost --categorical ward --rounds 3 --model "
	d.run(0, train+"clean.json --data clean.csv")
	for _, c := range []struct{ data, flag, value, log string }{
		{"book.xlsx", "--sheet", "stays", "90 rows"},
		{"legacy.csv --rename station=ward", "--encoding", "windows-1252", "without the totals in line 92"},
	} {
		_, log := d.run(1, train+"m --data "+c.data)
		d.contains(log, c.flag)
		_, log = d.run(0, fmt.Sprint(train, "m --data ", c.data, " ", c.flag, " ", c.value))
		d.contains(log, c.log)
		if d.read("m") != d.read("clean.json") {
			t.Errorf("%s gave another model", c.data)
		}
	}
}
