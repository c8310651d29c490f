// Package agent waits at a site for invitations, and runs those that the site's policy allows.
package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

const (
	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second
	// refusedPause follows a hub's refusal, which takes a person to cure.
	refusedPause = 30 * time.Second
)

// Agent is one site's.
type Agent struct {
	policy     *policy.Policy
	settings   settings.Values
	executable string // fedcomm
	log        hclog.Logger

	id        roster.Identity
	name      string
	address   string
	profiles  *profiles
	journal   *journal
	history   history
	slots     chan struct{} // holds one for each job that is accepted or running
	strangers *rate.Limiter // keeps the hub and unlisted parties from filling the log
	jobs      sync.WaitGroup
}

// New checks a policy against the settings. It reads no data and connects to nobody.
func New(p *policy.Policy, values settings.Values, executable string, log hclog.Logger) (_ *Agent, err error) {
	a := &Agent{
		policy: p, settings: maps.Clone(values), executable: executable, log: log,
		profiles: &profiles{policy: p, executable: executable, known: map[string]stamped{}},
		history:  history{jobs: map[string]*past{}},
		slots:    make(chan struct{}, p.MaxJobs), strangers: rate.NewLimiter(rate.Every(10*time.Second), 100),
	}
	a.id, a.address, err = invite.Identity(values)
	if err != nil {
		return nil, err
	}
	a.name = a.id.Roster.Parties[a.id.Rank].Name
	for _, name := range []string{settings.Roster, "COMMUNICATOR_KEY"} { // jobs run in the policy's folder
		path, err := filepath.Abs(values[name].Text)
		if err != nil {
			return nil, err
		}
		a.settings[name] = settings.Value{Text: path}
	}
	return a, p.CheckRoster(a.id.Roster)
}

// Check tries every data set and program, and explains the policy.
func (a *Agent) Check(ctx context.Context) (string, error) {
	var problems []error
	profiles := map[string]*policy.Profile{}
	for _, name := range slices.Sorted(maps.Keys(a.policy.Datasets)) {
		profile, err := a.profiles.get(ctx, name)
		profiles[name], problems = profile, append(problems, err)
		for _, path := range a.policy.Datasets[name].InitModels {
			if _, err := training.LoadModel(a.policy.Path(path)); err != nil {
				problems = append(problems, fmt.Errorf("data set %s: %w; correct init_models in the policy", name, err))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.policy.Programs)) {
		command := a.policy.Programs[name].Command[0]
		if strings.Contains(command, "/") {
			command = a.policy.Path(command)
		}
		if _, err := exec.LookPath(command); err != nil {
			problems = append(problems, fmt.Errorf("program %s: %w; give its command as a list of words, with the executable's full path first", name, err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return "", err
	}
	return a.policy.Explain(a.name, profiles), nil
}

// Run serves until ctx ends, and then interrupts the jobs that are running.
func (a *Agent) Run(ctx context.Context) (err error) {
	if _, err := a.Check(ctx); err != nil {
		return err
	}
	a.journal, err = openJournal(a.policy.Path(a.policy.Results), a.history.note)
	if err != nil {
		return err
	}
	defer a.journal.file.Close()
	if err := a.policy.SetBudgets(ctx); err != nil {
		return err
	}
	if err := a.recordStart(); err != nil {
		return err
	}
	a.listen(ctx)
	a.jobs.Wait()
	return a.record(entry{Event: "agent stopped"})
}

// recordStart also closes the entries of the jobs that died with the last agent.
func (a *Agent) recordStart() error {
	rules, _ := json.Marshal(a.policy) // it was checked
	err := a.record(entry{Event: "agent started", Policy: fmt.Sprintf("%x", sha256.Sum256(rules))})
	for id, job := range a.history.jobs {
		if job.state == "" {
			job.state = invite.Interrupted
			err = errors.Join(err, a.record(entry{
				Event: ended, Submitter: job.submitter, Job: id, Attempt: job.attempt, State: job.state, Reason: "the agent died while it ran",
			}))
		}
	}
	return err
}

// listen keeps a link to the hub, for as long as ctx lasts.
func (a *Agent) listen(ctx context.Context) {
	pause, warnings := wait.Backoff(firstPause, longestPause), &rate.Sometimes{Interval: time.Minute}
	listener := &relay.Listener{
		Address: a.address, Identity: a.id,
		Online: func() {
			pause, warnings = wait.Backoff(firstPause, longestPause), &rate.Sometimes{Interval: time.Minute}
			a.log.Info("online, and waiting for invitations", "party", a.name, "hub", a.address)
		},
		Serve: func(s *relay.Session) { a.serve(ctx, s) },
		Failed: func(err error) {
			if ctx.Err() == nil && a.strangers.Allow() {
				_ = a.record(entry{Event: "refused", Rule: "roster", Reason: "a connection proved no key of the roster: " + err.Error()})
			}
		},
	}
	defer listener.Wait()
	for {
		err := listener.Listen(ctx)
		if ctx.Err() != nil {
			return
		}
		warnings.Do(func() {
			a.log.Warn("offline, and dialling again; `fedcomm doctor` tests the way to the hub", "reason", err)
		})
		if _, refused := errors.AsType[*communicator.Error](err); refused {
			wait.Sleep(ctx, refusedPause)
		}
		pause(ctx)
	}
}

// record adds an entry to the log, and repeats its gist for whoever watches the agent.
func (a *Agent) record(e entry) error {
	e.Format, e.Time = logFormat, time.Now().UTC()
	var gist []any
	for _, field := range [][2]string{
		{"submitter", e.Submitter}, {"job", e.Job}, {"state", string(e.State)}, {"folder", e.Folder}, {"rule", e.Rule}, {"reason", e.Reason},
	} {
		if field[1] != "" {
			gist = append(gist, field[0], hclog.Quote(field[1]))
		}
	}
	a.log.Info(e.Event, gist...)
	err := a.journal.add(e)
	if err != nil {
		a.log.Error("cannot write the log, so no job will start; free space on its disk", "error", err)
	}
	return err
}
