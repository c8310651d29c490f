package training

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func checkpointed(t *testing.T, objective model.Objective) (parties []*party, dir string) {
	p := testParams()
	p.Rounds, p.Subsample, p.Weight, p.LearningRate, p.EarlyStopping = 40, 0.8, "w", 0.2, 12
	parties, dir = deal(p, 3, rowsFor(objective, 500, 1), rowsFor(objective, 100, 2), 1), t.TempDir()
	for _, party := range parties {
		party.options.checkpoint = dir
	}
	return parties, dir
}

// interrupt runs until rank 0 gives up, just after it has seen the metrics of that round.
func interrupt(t *testing.T, parties []*party, round int) {
	t.Helper()
	parties[0].options.progress = func(r boost.Report) {
		if r.Rounds == round {
			parties[0].comm.Abort(errors.New("power cut"))
		}
	}
	mustRefuse(t, parties, "power cut")
	parties[0].options.progress = nil
}

func files(t *testing.T, dir string) map[string]string {
	t.Helper()
	contents := map[string]string{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		contents[path] = string(content)
	}
	return contents
}

func put(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// rewritten changes a checkpoint's text, and keeps its hash right.
func rewritten(file, old, changed string) string {
	return sealed(strings.Replace(strings.SplitN(file, "\n", 3)[2], old, changed, 1))
}

func sealed(body string) string {
	return fmt.Sprintf("fedcomm checkpoint 1\n%x\n%s", sha256.Sum256([]byte(body)), body)
}

func TestRanksResumeFromTheLastRoundThatAllHold(t *testing.T) {
	testenv.Slow(t)
	for _, objective := range objectives {
		uninterrupted, _ := checkpointed(t, objective)
		want := mustTrain(t, uninterrupted...)

		parties, dir := checkpointed(t, objective)
		laggard := filepath.Join(dir, "rank-1.checkpoint")
		interrupt(t, parties, 5)
		old := files(t, dir)[laggard]
		interrupt(t, parties, 11)
		put(t, laggard, old)
		var notes string
		parties[2].options.note = func(note string) { notes += note }
		got := mustTrain(t, parties...)
		if !bytes.Equal(got.File, want.File) || !reflect.DeepEqual(got.Final, want.Final) || got.resumed != 5 {
			t.Errorf("%s: resumed from round %d to another result", objective, got.resumed)
		}
		sameLosses := func(a, b boost.Report) bool {
			return a.Rounds == b.Rounds && a.Train.Loss() == b.Train.Loss() && a.Valid.Loss() == b.Valid.Loss()
		}
		if !slices.EqualFunc(got.curve, want.curve, sameLosses) {
			t.Errorf("%s: the resumed run has another learning curve, of %d rounds", objective, len(got.curve))
		}
		if !strings.Contains(notes, "from round 11 to round 5, the last that rank 1 holds") {
			t.Error(notes)
		}

		if again := mustTrain(t, parties...); !bytes.Equal(again.File, want.File) || again.roundsRun != 0 {
			t.Errorf("%s: a finished job ran %d more rounds", objective, again.roundsRun)
		}
		if err := os.Remove(laggard); err != nil {
			t.Fatal(err)
		}
		if again := mustTrain(t, parties...); !bytes.Equal(again.File, want.File) || again.resumed != 0 {
			t.Errorf("%s: with one file lost, the job resumed from round %d", objective, again.resumed)
		}
	}
}

func TestACheckpointThatDoesNotFitIsRefusedAndKept(t *testing.T) {
	edit := func(path string, change func(string) string) {
		put(t, path, change(files(t, filepath.Dir(path))[path]))
	}
	stopped, dir := checkpointed(t, model.Binary)
	interrupt(t, stopped, 3)
	saved := files(t, dir)
	extraRow := "\n1,2,30,0,ward 1,1,0"
	for want, change := range map[string]func(parties []*party, path string){
		"--lambda ": func(parties []*party, _ string) {
			for _, p := range parties {
				p.params.Lambda = 2
			}
		},
		"rows in --data have changed":  func(parties []*party, _ string) { parties[1].data += extraRow },
		"rows in --valid have changed": func(parties []*party, _ string) { parties[1].valid = header + extraRow },
		"or their rows, have changed": func(parties []*party, path string) {
			parties[1].data += extraRow
			_ = os.Remove(path)
		},
		"file is damaged": func(_ []*party, path string) {
			edit(path, func(s string) string { return fmt.Sprintf("%s%c%s", s[:900], s[900]&127^1, s[901:]) })
		},
		"is damaged": func(_ []*party, path string) { edit(path, func(s string) string { return s[:30] }) },
		"lacks, so upgrade": func(_ []*party, path string) {
			edit(path, func(s string) string { return rewritten(s, `"flags":{`, `"flags":{"alpha":"1",`) })
		},
		"the file is damaged": func(_ []*party, path string) {
			edit(path, func(s string) string { return rewritten(s, `"scales":[`, `"scales":[{},`) })
		},
		"features, their order at rank 0, or": func(parties []*party, _ string) { parties[0].data += "\n1,2,30,0,ward 9,1,0" },
		`it has format "2"`: func(_ []*party, path string) {
			edit(path, func(s string) string { return strings.Replace(s, "1\n", "2\n", 1) })
		},
		`--checkpoint is "true" at rank 0`: func(parties []*party, _ string) { parties[1].options.checkpoint = "" },
	} {
		parties, dir := checkpointed(t, model.Binary)
		for path, content := range saved {
			put(t, filepath.Join(dir, filepath.Base(path)), content)
		}
		change(parties, filepath.Join(dir, "rank-1.checkpoint"))
		before := files(t, dir)
		mustRefuse(t, parties, want)
		if !reflect.DeepEqual(files(t, dir), before) {
			t.Errorf("%s: the checkpoints changed", want)
		}
	}
}

func TestACheckpointWithMoreRoundsThanItsFlagsAllowIsDamaged(t *testing.T) {
	p := labelled("0", "1")
	p.params.Rounds, p.options.checkpoint = 3, t.TempDir()
	mustTrain(t, p)
	for path, content := range files(t, p.options.checkpoint) {
		put(t, path, rewritten(content, `"rounds":"3"`, `"rounds":"2"`))
	}
	p.params.Rounds = 2
	mustRefuse(t, []*party{p}, "damaged")
}

func TestACheckpointMayLackANewerFlagOrHaveANewerField(t *testing.T) {
	parties, dir := checkpointed(t, model.Binary)
	interrupt(t, parties, 3)
	for path, content := range files(t, dir) {
		changed := rewritten(rewritten(content, `"lambda":"1",`, ""), `"scales":`, `"host":"a","scales":`)
		if strings.Contains(changed, "lambda") {
			t.Fatal("the flag is still there")
		}
		put(t, path, changed)
	}
	for _, p := range parties {
		p.params.Lambda = 2
	}
	mustRefuse(t, parties, "--lambda ")
	// Whoever notices first aborts the others, and keeps the values to itself.
	if !slices.ContainsFunc(parties, func(p *party) bool { return strings.Contains(fmt.Sprint(p.err), `--lambda was "1" and is now "2"`) }) {
		t.Error("no party was told the flag's two values")
	}
	for _, p := range parties {
		p.params.Lambda = 1
	}
	if r := mustTrain(t, parties...); r.resumed != 3 {
		t.Errorf("resumed from round %d", r.resumed)
	}
}

// FuzzCheckpoint gives each input a right hash, and has each of three jobs resume from it. None may crash.
func FuzzCheckpoint(f *testing.F) {
	job := func(objective model.Objective, folder string) *party {
		p := &party{data: file(rowsFor(objective, 80, 1)), params: testParams(), options: options{checkpoint: folder}}
		p.params.Rounds, p.params.MaxDepth = 1, 2
		return p
	}
	for _, objective := range objectives {
		folder := f.TempDir()
		mustTrain(f, job(objective, folder))
		content, err := os.ReadFile(filepath.Join(folder, "rank-0.checkpoint"))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(strings.SplitN(string(content), "\n", 3)[2])
	}
	f.Fuzz(func(t *testing.T, body string) {
		folder := t.TempDir()
		for _, objective := range objectives {
			for _, content := range []string{body, sealed(body)} {
				p := job(objective, folder)
				put(t, filepath.Join(folder, "rank-0.checkpoint"), content)
				run(t, p)
				if p.err == nil && !strings.HasPrefix(content, "fedcomm checkpoint 1\n") {
					t.Fatal("a file without the magic was accepted")
				}
				if p.err == nil && p.result.resumed+p.result.roundsRun != 1 {
					t.Fatalf("it resumed from round %d, and ran %d", p.result.resumed, p.result.roundsRun)
				}
			}
		}
	})
}
