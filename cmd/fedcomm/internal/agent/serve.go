package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
)

const (
	// requestLimit is how long a submitter has for each message, so a hub cannot keep one for later.
	requestLimit = 2 * time.Minute
	// slotLimit is how long an invitation waits for a job that may be just ending.
	slotLimit = 2 * time.Second
	// maxLogged is the longest request that a refusal's entry quotes.
	maxLogged = 16 << 10
)

var errNoLog = invite.Refuse("results", "the site cannot write its log or its results; ask it to look at its agent")

func receive(ctx context.Context, s *relay.Session) (invite.Request, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	return invite.ReceiveRequest(ctx, s)
}

// serve answers one request. A reply that cannot be sent needs nothing more, since the submitter asks again.
func (a *Agent) serve(ctx context.Context, s *relay.Session) {
	from := entry{Submitter: s.Peer.Name}
	if refusal := a.policy.CheckSubmitter(s.Peer.Name); refusal != nil {
		// What it asks is never read. It hangs up when it has the answer.
		if a.strangers.Allow() {
			_ = invite.Send(s, a.refuse(from, refusal))
			select {
			case <-s.Done():
			case <-time.After(requestLimit):
			}
		}
		return
	}
	request, err := receive(ctx, s)
	var reply invite.Reply
	switch {
	case err != nil:
		reply = a.refuse(from, invite.Refuse("invitation", "no request could be read: %v", err))
	case request.List:
		reply = a.offer(ctx, from)
	case request.Invite != nil:
		reply = a.invited(ctx, s, *request.Invite)
	case request.Watch != nil:
		reply = a.watch(s, *request.Watch, false)
	case request.Stop != nil:
		reply = a.watch(s, *request.Stop, true)
	default:
		reply = a.refuse(from, invite.Refuse("invitation", "the request asks for nothing; use one version of fedcomm everywhere"))
	}
	_ = invite.Send(s, reply)
}

func (a *Agent) refuse(e entry, refusal *invite.Refusal) invite.Reply {
	e.Event, e.Rule, e.Reason = "refused", refusal.Rule, refusal.Reason
	if quoted, _ := json.Marshal(e.Request); len(quoted) > maxLogged {
		e.Request = nil
	}
	_ = a.record(e) // it is refused either way
	return invite.Reply{Refusal: refusal}
}

func (a *Agent) offer(ctx context.Context, e entry) invite.Reply {
	e.Event = "listed"
	if a.record(e) != nil {
		return invite.Reply{Refusal: errNoLog}
	}
	p := a.policy
	offer := &invite.Offer{Datasets: map[string]invite.Dataset{}, Programs: slices.Sorted(maps.Keys(p.Programs)), MinParties: p.MinParties}
	for name, dataset := range p.Datasets {
		offer.Datasets[name] = invite.Dataset{Unreadable: true}
		if profile := a.profile(ctx, name); profile != nil {
			offer.Datasets[name] = dataset.Offer(profile)
		}
	}
	return invite.Reply{Offer: offer}
}

// profile keeps the cause of a failure at the site, since it may quote a cell.
func (a *Agent) profile(ctx context.Context, dataset string) *policy.Profile {
	profile, err := a.profiles.get(ctx, dataset)
	if err != nil {
		a.log.Error("cannot read a data set", "error", err)
	}
	return profile
}

// model looks among the models that the policy lists, and those that jobs here have made.
func (a *Agent) model(dataset, digest string) (*model.Model, string) {
	paths := slices.Clone(a.policy.Datasets[dataset].InitModels)
	for _, folder := range a.history.foldersWith(dataset, digest) {
		paths = append(paths, filepath.Join(a.policy.Results, folder, policy.ModelFile))
	}
	for _, path := range paths {
		if own, err := invite.FileDigest(a.policy.Path(path)); err != nil || own != digest {
			continue
		}
		m, err := training.LoadModel(a.policy.Path(path))
		if err == nil {
			return m, path
		}
		a.log.Error("cannot read a model", "error", err)
	}
	return nil, ""
}

// invited decides on an invitation, and starts the job once the submitter says that all sites have accepted.
func (a *Agent) invited(ctx context.Context, s *relay.Session, signed invite.Signed) invite.Reply {
	invitation, err := signed.Open(a.id, s.Peer, s.Binding)
	if err != nil {
		return a.refuse(entry{Submitter: s.Peer.Name}, invite.Refuse("invitation", "the invitation is not valid: %v", err))
	}
	r := &run{agent: a, Invitation: invitation, signed: signed}
	decision := r.entry("accepted")
	decision.Request = &invitation.Job
	if refusal := r.accept(ctx); refusal != nil {
		return a.refuse(decision, refusal)
	}
	running := false
	defer func() {
		if !running {
			<-a.slots
		}
	}()
	if a.record(decision) != nil {
		return invite.Reply{Refusal: errNoLog}
	}
	_ = invite.Send(s, invite.Reply{TimeLimit: a.policy.MaxTime.Duration})
	next, err := receive(ctx, s)
	if err != nil || !next.Start {
		_ = a.record(r.entry("withdrawn")) // nothing has run
		return invite.Reply{}
	}
	if refusal := r.start(ctx); refusal != nil {
		return a.refuse(r.entry(""), refusal)
	}
	running = true
	return invite.Reply{}
}

// watch waits until an attempt has ended, or the session has.
func (a *Agent) watch(s *relay.Session, attempt invite.Attempt, stop bool) invite.Reply {
	asked := entry{Event: "watched", Submitter: s.Peer.Name, Job: fmt.Sprintf("%.64s", attempt.Job), Attempt: attempt.Number}
	if stop {
		asked.Event = "asked to stop"
	}
	_ = a.record(asked) // a job must be able to end without the log
	job, known := a.history.find(s.Peer.Name, attempt.Job)
	if known && job.attempt == attempt.Number && job.done != nil {
		job.watchers.join()
		defer job.watchers.leave()
		if stop {
			job.stop(errStopped)
		}
		select {
		case <-job.done:
		case <-s.Done():
			return invite.Reply{}
		}
		job, _ = a.history.find(s.Peer.Name, attempt.Job)
	}
	if !known || job.attempt != attempt.Number { // it never started here
		return invite.Reply{Outcome: &invite.Outcome{State: invite.Interrupted}}
	}
	return invite.Reply{Outcome: &invite.Outcome{State: job.state, Folder: job.folder}}
}
