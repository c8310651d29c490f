package trainer

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/model"
)

func checkpointed(t *testing.T, objective model.Objective) (parties []*party, dir string) {
	p := testParams()
	p.Rounds, p.Subsample, p.Weight, p.LearningRate, p.EarlyStopping = 40, 0.8, "w", 0.2, 12
	parties, dir = deal(p, 3, rowsFor(objective, 500, 1), rowsFor(objective, 100, 2), 1), t.TempDir()
	for _, party := range parties {
		party.options.Checkpoint = dir
	}
	return parties, dir
}

// interrupt runs until rank 0 gives up, just after it has seen the metrics of that round.
func interrupt(t *testing.T, parties []*party, round int) {
	t.Helper()
	parties[0].options.Progress = func(r Round) {
		if r.Number == round {
			parties[0].comm.Abort(errors.New("power cut"))
		}
	}
	mustRefuse(t, parties, "power cut")
	parties[0].options.Progress = nil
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

func TestRanksResumeFromTheLastRoundThatAllHold(t *testing.T) {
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
		parties[2].options.Note = func(note string) { notes += note }
		got := mustTrain(t, parties...)
		if !bytes.Equal(got.File, want.File) || !reflect.DeepEqual(got.Final, want.Final) || got.Resumed != 5 {
			t.Errorf("%s: resumed from round %d to another result", objective, got.Resumed)
		}
		if !strings.Contains(notes, "from round 11 to round 5, the last that rank 1 holds") {
			t.Error(notes)
		}

		if again := mustTrain(t, parties...); !bytes.Equal(again.File, want.File) || again.RoundsRun != 0 {
			t.Errorf("%s: a finished job ran %d more rounds", objective, again.RoundsRun)
		}
		if err := os.Remove(laggard); err != nil {
			t.Fatal(err)
		}
		if again := mustTrain(t, parties...); !bytes.Equal(again.File, want.File) || again.Resumed != 0 {
			t.Errorf("%s: with one file lost, the job resumed from round %d", objective, again.Resumed)
		}
	}
}

func TestACheckpointThatDoesNotFitIsRefusedAndKept(t *testing.T) {
	edit := func(path string, change func(string) string) {
		put(t, path, change(files(t, filepath.Dir(path))[path]))
	}
	extraRow := "\n1,2,30,0,ward 1,1,0"
	for want, change := range map[string]func(parties []*party, path string){
		`--lambda was "1" and is now "2"`: func(parties []*party, _ string) {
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
		"another version": func(_ []*party, path string) {
			edit(path, func(s string) string { return strings.Replace(s, "1\n", "2\n", 1) })
		},
		`--checkpoint is "true" at rank 0`: func(parties []*party, _ string) { parties[1].options.Checkpoint = "" },
	} {
		parties, dir := checkpointed(t, model.Binary)
		interrupt(t, parties, 3)
		change(parties, filepath.Join(dir, "rank-1.checkpoint"))
		before := files(t, dir)
		mustRefuse(t, parties, want)
		if !reflect.DeepEqual(files(t, dir), before) {
			t.Errorf("%s: the checkpoints changed", want)
		}
	}
}
