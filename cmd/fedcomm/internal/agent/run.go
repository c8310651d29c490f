package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/child"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
	"github.com/fedcomm/fedcomm/cmd/internal/ledger"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// These say why the agent ends a job.
var (
	errStopped   = errors.New("the submitter stopped it")
	errOutOfTime = errors.New("it ran for longer than max_time")
	errAbandoned = errors.New("its submitter went away")
)

// A run is one attempt at a job, from its invitation to its end.
type run struct {
	invite.Invitation
	agent  *Agent
	signed invite.Signed
	plan   policy.Plan
}

func (r *run) entry(event string) entry {
	return entry{Event: event, Submitter: r.Job.Submitter, Job: r.Job.ID(), Attempt: r.Attempt}
}

// accept applies every rule. Unless it refuses, it has taken one of the agent's slots.
func (r *run) accept(ctx context.Context) (refusal *invite.Refusal) {
	a := r.agent
	r.plan, refusal = a.policy.Decide(r.Job, policy.Site{
		Name: a.name, Roster: a.id.Roster.Names(), Model: a.model,
		Profile: func(dataset string) *policy.Profile { return a.profile(ctx, dataset) },
		Fits: func(l ledger.Ledger, epsilon, delta float64) error {
			_, err := l.Fits(ctx, epsilon, delta)
			return err
		},
	})
	if refusal != nil {
		return refusal
	}
	// An earlier attempt may not have heard that it is over.
	earlier, _ := a.history.find(r.Job.Submitter, r.Job.ID())
	if earlier.done != nil && earlier.attempt < r.Attempt {
		earlier.stop(errStopped)
		<-earlier.done
	}
	a.history.mu.Lock()
	refusal = a.history.admit(a.policy, r.Invitation, time.Now())
	a.history.mu.Unlock()
	if refusal != nil {
		return refusal
	}
	select {
	case a.slots <- struct{}{}:
		return nil
	case <-time.After(slotLimit):
		return invite.Refuse("max_jobs", "it is busy, and runs only %d at a time; try again later", a.policy.MaxJobs)
	}
}

// start logs the attempt and then runs it, beyond the session that asked for it.
func (r *run) start(ctx context.Context) *invite.Refusal {
	a, e := r.agent, r.entry(started)
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	e.Time = time.Now()
	if refusal := a.history.admit(a.policy, r.Invitation, e.Time); refusal != nil { // another job may have started since
		return refusal
	}
	e.Dataset, e.Folder = r.Job.Dataset, fmt.Sprintf("%s-%s-%.8s", e.Time.UTC().Format("20060102T150405Z"), e.Submitter, e.Job)
	if earlier := a.history.jobs[e.Job]; earlier != nil {
		e.Folder = earlier.folder
	}
	folder := filepath.Join(a.policy.Results, e.Folder)
	output, err := r.prepare(a.policy.Path(folder))
	if err != nil {
		a.log.Error("cannot make a job's folder", "error", err)
		return errNoLog
	}
	process := r.process(folder, output)
	e.Command = process.Command
	if a.record(e) != nil {
		_ = output.Close()
		return errNoLog
	}
	a.history.note(e)
	job := a.history.jobs[e.Job]
	ctx, stop := context.WithCancelCause(ctx)
	job.stop, job.done = stop, make(chan struct{})
	// A job waits for its submitter as long as for any other party.
	patience := cmp.Or(a.settings.Duration(settings.Timeout), communicator.DefaultTimeout)
	job.watchers = newWatchers(patience, func() { stop(errAbandoned) })
	a.jobs.Go(func() {
		defer output.Close()
		r.finish(job, r.supervise(ctx, process, a.policy.Path(folder)))
	})
	return nil
}

// prepare makes the job's folder, and opens the file for what it prints.
func (r *run) prepare(folder string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	signed, _ := json.Marshal(r.signed) // it holds only bytes
	err := os.WriteFile(filepath.Join(folder, fmt.Sprintf("invitation-%d.json", r.Attempt)), signed, 0o600)
	if err == nil && r.Job.Program != "" {
		err = os.WriteFile(filepath.Join(folder, invite.ParametersFile), r.Job.Parameters, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(folder, "job.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

func (r *run) process(folder string, output *os.File) child.Process {
	a := r.agent
	p := child.Process{
		Command: r.plan(folder), Dir: a.policy.Dir, Settings: r.Job.Settings(a.settings, r.Attempt),
		Memory: a.policy.MaxMemory.Bytes, Stdout: output, Stderr: output,
	}
	if r.Job.Program == "" {
		p.Command = append([]string{a.executable}, p.Command...)
	} else {
		p.Variables = invite.ProgramVariables(filepath.Join(a.policy.Path(folder), invite.ParametersFile), a.policy.Path(folder))
	}
	return p
}

// supervise runs the process, and returns the entry for its end.
func (r *run) supervise(ctx context.Context, process child.Process, folder string) entry {
	ctx, cancel := context.WithTimeoutCause(ctx, r.agent.policy.MaxTime.Duration, errOutOfTime)
	defer cancel()
	err := process.Run(ctx)
	e, cause := r.entry(ended), context.Cause(ctx)
	switch {
	case errors.Is(cause, errOutOfTime):
		e.State, e.Reason = invite.OutOfTime, cause.Error()
	case err == nil:
		e.State = invite.Finished
		e.Model, _ = invite.FileDigest(filepath.Join(folder, policy.ModelFile)) // not every job makes one
		_ = os.RemoveAll(filepath.Join(folder, policy.Checkpoints))             // the model holds all that they did
	case errors.Is(cause, errStopped):
		e.State, e.Reason = invite.Stopped, cause.Error()
	case errors.Is(cause, errAbandoned):
		e.State, e.Reason = invite.Interrupted, cause.Error()
	case cause != nil:
		e.State, e.Reason = invite.Interrupted, "the agent was stopped"
	case errors.Is(err, child.ErrInterrupted):
		e.State, e.Reason = invite.Interrupted, err.Error()
	default:
		e.State, e.Reason = invite.Failed, err.Error()
	}
	return e
}

func (r *run) finish(job *past, e entry) {
	a := r.agent
	_ = a.record(e) // if it fails, the next agent finds the job unfinished
	<-a.slots
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	a.history.note(e)
	job.stop(nil)
	close(job.done)
	job.stop, job.done, job.watchers = nil, nil, nil
}
