package submit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/child"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

const (
	// hearing is how long the parties get to learn of a failure by themselves, and so to name its cause.
	hearing = 2 * time.Second
	// stopLimit is longer than an agent lets a job ignore a request to stop.
	stopLimit = 10 * time.Second
)

// An attempt is one run of the job at all parties.
type attempt struct {
	*submission
	invite.Attempt
	ending atomic.Bool // some party has ended, so an absent agent is not worth a long wait
}

// invite starts the attempt at every site, or if one does not accept, at none.
func (a *attempt) invite(ctx context.Context, patience time.Duration) error {
	defer func() {
		for _, s := range a.sites {
			s.hangUp()
		}
	}()
	if a.Number > 1 { // an acceptance lapses, so all must be back before any is asked
		if err := a.listAll(ctx, patience); err != nil {
			return err
		}
	}
	err := each(a.sites, func(s *site) error {
		return s.persist(ctx, briefly, func(ctx context.Context) error { return a.inviteSite(ctx, s) })
	})
	if err != nil || a.mistake != nil {
		return cmp.Or(err, a.mistake)
	}
	err = each(a.sites, func(s *site) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopLimit)
		defer cancel()
		_, err := s.exchange(ctx, s.session, invite.Request{Start: true})
		if _, refused := errors.AsType[*RefusedError](err); refused {
			return err
		}
		return nil // if the link broke, watching the site shows whether it has started
	})
	if err != nil {
		_ = each(a.sites, func(s *site) error { return a.stop(ctx, s).cause })
	}
	return err
}

func (s *submission) listAll(ctx context.Context, patience time.Duration) error {
	return each(s.sites, func(site *site) error { return site.persist(ctx, patience, site.list) })
}

func (a *attempt) inviteSite(ctx context.Context, s *site) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerLimit, fmt.Errorf("no answer in %v", answerLimit))
	defer cancel()
	session, reply, err := s.ask(ctx, func(session *relay.Session) (invite.Request, error) {
		invitation := invite.Invitation{Roster: a.id.Roster.Fingerprint(), To: s.name, Session: session.Binding, Attempt: a.Number, Job: a.job}
		signed, err := invitation.Sign(a.id.Key)
		return invite.Request{Invite: signed}, err
	})
	s.session, s.timeLimit = session, reply.TimeLimit
	return err
}

// run returns when the attempt has ended at every party that can be reached. The first failure stops the rest.
func (a *attempt) run(ctx context.Context) (all endings) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan ending)
	for _, s := range a.sites {
		go func() { ended <- a.follow(running, s) }()
	}
	if a.command != nil {
		go func() { ended <- a.runHere(running) }()
	}
	for range a.job.Parties {
		e := <-ended
		all = append(all, e)
		a.ending.Store(true)
		switch {
		case e.State != invite.Finished:
			defer time.AfterFunc(hearing, stop).Stop()
		case e.here && a.job.Program == "":
			defer time.AfterFunc(answerLimit, stop).Stop() // the sites have only their files to write
		}
	}
	return all
}

func (a *attempt) runHere(ctx context.Context) ending {
	process := child.Process{Command: a.command, Variables: a.variables, Settings: a.job.Settings(a.Settings, a.Number), Stdout: a.Stdout, Stderr: a.Stderr}
	e := ending{party: a.job.Submitter, here: true, cause: process.Run(ctx)}
	switch {
	case e.cause == nil:
		e.State = invite.Finished
	case ctx.Err() != nil:
		e.State = invite.Stopped
	case errors.Is(e.cause, child.ErrInterrupted):
		e.State = invite.Interrupted
	default:
		e.State = invite.Failed
	}
	return e
}

// follow waits for the attempt to end at a site, through outages of the hub and of its agent. When ctx ends, it stops it.
func (a *attempt) follow(ctx context.Context, s *site) ending {
	ctx, cancel := context.WithTimeout(ctx, s.timeLimit+answerLimit)
	defer cancel()
	pause, seen := wait.Backoff(firstPause, longestPause), time.Now()
	for {
		reached := false
		session, reply, err := s.ask(ctx, func(*relay.Session) (invite.Request, error) {
			reached = true
			return invite.Request{Watch: &a.Attempt}, nil
		})
		if err == nil {
			session.Close()
			return s.ending(reply, nil)
		}
		if reached {
			seen = time.Now()
		}
		away := time.Since(seen)
		switch {
		case ctx.Err() != nil:
			return a.stop(ctx, s)
		case away > a.Wait || away > briefly && a.ending.Load():
			return s.ending(reply, s.unreachable(err))
		}
		pause(ctx)
	}
}

// stop ends the attempt at a site, even if ctx has ended.
func (a *attempt) stop(ctx context.Context, s *site) ending {
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), stopLimit, s.unreachable(errors.New("no answer in time")))
	defer cancel()
	var reply invite.Reply
	err := s.persist(ctx, hearing, func(ctx context.Context) (err error) {
		reply, err = s.askOnce(ctx, invite.Request{Stop: &a.Attempt})
		return err
	})
	return s.ending(reply, err)
}
