package agent

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
)

// Whatever its log holds, an agent refuses to start, or starts and can decide on a job.
func FuzzLog(f *testing.F) {
	job := invite.Job{Command: "train"}
	line := func(rest string) string {
		return `{"format":1,"time":"2026-01-02T03:04:05Z","job":"` + job.ID() + `",` + rest + "}\n"
	}
	begun := line(`"event":"started","submitter":"a","attempt":1,"dataset":"d","folder":"f","request":{"command":"train"}`)
	for _, seed := range []string{begun + line(`"event":"ended","state":"finished","model_sha256":"ab"`), begun + begun[:40], `{"format":2}` + "\n"} {
		f.Add([]byte(seed))
	}
	dir, now := f.TempDir(), time.Date(2026, 1, 2, 4, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, log []byte) {
		if err := os.WriteFile(filepath.Join(dir, logFile), log, 0o600); err != nil {
			t.Fatal(err)
		}
		h := history{jobs: map[string]*past{}}
		j, err := openJournal(dir, h.note)
		if err != nil {
			return
		}
		defer j.file.Close()
		if torn := len(log) > 0 && log[len(log)-1] != '\n'; torn != j.torn {
			t.Fatal("the next entry would not have a line of its own")
		}
		refusal := h.admit(&policy.Policy{MaxRunsPerDay: 1, MaxResumes: 1}, invite.Invitation{Job: job, Attempt: 2}, now)
		if len(h.jobs) == 0 && refusal != nil {
			t.Fatalf("the first job is refused: %v", refusal)
		}
	})
}
