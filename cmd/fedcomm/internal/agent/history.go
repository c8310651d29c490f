package agent

import (
	"context"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
)

const day = 24 * time.Hour

// history is the jobs that have started here, as the log tells of them.
type history struct {
	mu   sync.Mutex
	jobs map[string]*past // by id
}

// past is one job, with its latest attempt.
type past struct {
	submitter, dataset, folder string
	first                      time.Time
	starts, attempt            int
	state                      invite.State
	model                      string // its SHA-256

	// These are nil unless it is running.
	stop     context.CancelCauseFunc
	done     chan struct{}
	watchers *watchers
}

// note takes in an entry of the log. The caller holds h.mu, or is alone.
func (h *history) note(e entry) {
	job := h.jobs[e.Job]
	switch {
	case e.Event == started:
		if job == nil {
			job = &past{submitter: e.Submitter, dataset: e.Dataset, folder: e.Folder, first: e.Time}
			h.jobs[e.Job] = job
		}
		job.starts++
		job.attempt, job.state = e.Attempt, ""
	case e.Event == ended && job != nil:
		job.state, job.model = e.State, e.Model
	}
}

// find returns a copy of a submitter's job.
func (h *history) find(submitter, id string) (past, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	job := h.jobs[id]
	if job == nil || job.submitter != submitter {
		return past{}, false
	}
	return *job, true
}

// admit applies the rules on the number of runs. The caller holds h.mu.
func (h *history) admit(p *policy.Policy, i invite.Invitation, now time.Time) *invite.Refusal {
	job := h.jobs[i.Job.ID()]
	switch {
	case job == nil:
	case i.Attempt <= job.attempt || job.done != nil:
		return invite.Refuse("max_resumes", "this attempt has already been made; submit the job again")
	case !i.Job.Repeatable():
		return invite.Refuse("max_resumes", "a private run or a program is never repeated; submit it again")
	case job.starts > p.MaxResumes || now.Sub(job.first) > day+p.MaxTime.Duration:
		return invite.Refuse("max_resumes", "the job has resumed %d times, or is over a day old; submit it again", job.starts-1)
	default:
		return nil
	}
	runs, oldest := 0, now
	for _, job := range h.jobs {
		if now.Sub(job.first) < day {
			runs++
			oldest = time.Unix(min(oldest.Unix(), job.first.Unix()), 0)
		}
	}
	if runs >= p.MaxRunsPerDay {
		return invite.Refuse("max_runs_per_day", "it has run %d jobs in 24 hours, which is its limit; try again in %v", runs, oldest.Add(day+time.Minute).Sub(now).Truncate(time.Minute))
	}
	return nil
}

// foldersWith returns the folders of a data set's jobs that made the model with that SHA-256.
func (h *history) foldersWith(dataset, model string) (folders []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, job := range h.jobs {
		if job.dataset == dataset && job.model == model && model != "" {
			folders = append(folders, job.folder)
		}
	}
	return folders
}
