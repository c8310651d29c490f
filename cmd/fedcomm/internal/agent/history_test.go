package agent

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
)

func TestTheLogAloneLimitsRunsAndResumesEvenWithATornLine(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	p := &policy.Policy{MaxRunsPerDay: 3, MaxResumes: 1}
	exact, other := invite.Job{Command: "train"}, invite.Job{Command: "cv"}
	private, program := invite.Job{Command: "train", Flags: invite.Flags{"epsilon": {"1"}}}, invite.Job{Program: "p"}
	for i, step := range []struct {
		job     invite.Job
		attempt int
		later   time.Duration
		rule    string
	}{
		{job: exact, attempt: 1},
		{job: exact, attempt: 1, rule: "max_resumes"},
		{job: private, attempt: 1},
		{job: private, attempt: 2, rule: "max_resumes"},
		{job: program, attempt: 5},
		{job: program, attempt: 6, rule: "max_resumes"},
		{job: other, attempt: 2, rule: "max_runs_per_day"},
		{job: exact, attempt: 2, later: 2 * day, rule: "max_resumes"},
		{job: exact, attempt: 2},
		{job: exact, attempt: 3, rule: "max_resumes"},
		{job: other, attempt: 1, later: day},
	} {
		// Each step is that of a new agent, which follows a crash in the middle of a line.
		h := history{jobs: map[string]*past{}}
		j, err := openJournal(dir, h.note)
		if err != nil {
			t.Fatal(err)
		}
		refusal := h.admit(p, invite.Invitation{Job: step.job, Attempt: step.attempt}, now.Add(step.later))
		if cmp.Or(refusal, &invite.Refusal{}).Rule != step.rule {
			t.Errorf("step %d gives %+v, not the rule %q", i, refusal, step.rule)
		}
		if refusal == nil {
			err = j.add(entry{Format: logFormat, Time: now, Event: started, Job: step.job.ID(), Attempt: step.attempt})
		}
		_, torn := j.file.WriteString(`{"format":1,"event":"sta`)
		if err := cmp.Or(err, torn, j.file.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestALogOfALaterFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, logFile), []byte(`{"format":2,"event":7}`+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := openJournal(dir, func(entry) {}); err == nil {
		t.Error("it was opened")
	}
}

// An agent of release 0.2.0 wrote this log. Never change it: add another for a new format.
func TestTheStoredLogStillCountsRunsAndFindsModels(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	h := history{jobs: map[string]*past{}}
	var entries []entry
	j, err := openJournal(dir, func(e entry) {
		entries = append(entries, e)
		h.note(e)
	})
	if err != nil {
		t.Fatal(err)
	}
	defer j.file.Close()
	if len(entries) != 13 {
		t.Fatalf("read %d of the 13 lines", len(entries))
	}
	folders := h.foldersWith("cells", "4515fa39c4756b2a2665df2e29a3680ce1d6747b85671ad07e732832ecf75553")
	if !slices.Equal(folders, []string{"20261229T203132Z-north-21be374d"}) {
		t.Errorf("the model is in %q", folders)
	}
	next := invite.Invitation{Job: invite.Job{Command: "cv"}, Attempt: 1}
	for limit, refuses := range map[int]bool{2: true, 3: false} {
		refusal := h.admit(&policy.Policy{MaxRunsPerDay: limit}, next, entries[0].Time.Add(time.Hour))
		if (refusal != nil) != refuses {
			t.Errorf("after two runs, a limit of %d gives %+v", limit, refusal)
		}
	}
}
