package agent

import (
	"cmp"
	"os"
	"path/filepath"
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
