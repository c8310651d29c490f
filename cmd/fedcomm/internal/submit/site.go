package submit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

const (
	// briefly is long enough for an agent to find a hub that has just been restarted.
	briefly = 5 * time.Second
	// answerLimit allows for an agent that has to read a changed file first.
	answerLimit              = 2 * time.Minute
	firstPause, longestPause = 100 * time.Millisecond, time.Second
)

// RefusedError says that a site's policy does not allow a job.
type RefusedError struct {
	Site string
	invite.Refusal
}

func (e *RefusedError) Error() string {
	return terminal.Printable(fmt.Sprintf("%s refuses (rule %.40s): %.1000s", e.Site, e.Rule, e.Reason))
}

// A site is another party, as the submitter sees it.
type site struct {
	name   string
	place  int
	dialer *relay.Dialer
	offer  invite.Offer

	// These belong to the current attempt.
	session   *relay.Session // from the acceptance to the start
	timeLimit time.Duration
}

// ask makes one request in a new session, which it leaves open unless it fails.
func (s *site) ask(ctx context.Context, request func(*relay.Session) (invite.Request, error)) (*relay.Session, invite.Reply, error) {
	session, err := s.dialer.Dial(ctx, s.place)
	if err != nil {
		return nil, invite.Reply{}, err
	}
	var reply invite.Reply
	r, err := request(session)
	if err == nil {
		reply, err = s.exchange(ctx, session, r)
	}
	if err != nil {
		session.Close()
		return nil, reply, err
	}
	return session, reply, nil
}

func (s *site) exchange(ctx context.Context, session *relay.Session, r invite.Request) (invite.Reply, error) {
	reply, err := invite.Ask(ctx, session, r)
	if err == nil && reply.Refusal != nil {
		err = &RefusedError{s.name, *reply.Refusal}
	}
	return reply, err
}

func (s *site) askOnce(ctx context.Context, r invite.Request) (invite.Reply, error) {
	session, reply, err := s.ask(ctx, func(*relay.Session) (invite.Request, error) { return r, nil })
	if err == nil {
		session.Close()
	}
	return reply, err
}

func (s *site) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerLimit, fmt.Errorf("no answer in %v", answerLimit))
	defer cancel()
	reply, err := s.askOnce(ctx, invite.Request{List: true})
	if err != nil {
		return err
	}
	if reply.Offer == nil {
		return errors.New("its agent made no offer")
	}
	s.offer = *reply.Offer
	return nil
}

func (s *site) hangUp() {
	if s.session != nil {
		s.session.Close()
		s.session = nil
	}
}

// persist repeats a step until it succeeds, is refused, or has failed for as long as patience.
func (s *site) persist(ctx context.Context, patience time.Duration, step func(context.Context) error) error {
	pause, deadline := wait.Backoff(firstPause, longestPause), time.Now().Add(patience)
	for {
		err := step(ctx)
		_, refused := errors.AsType[*RefusedError](err)
		_, hubRefused := errors.AsType[*communicator.Error](err)
		switch {
		case err == nil || refused:
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case hubRefused || time.Now().After(deadline):
			return s.unreachable(err)
		}
		pause(ctx)
	}
}

func (s *site) unreachable(err error) error {
	remedy := "ask it to look at its agent"
	if errors.Is(err, relay.ErrNoAgent) {
		remedy = "ask it to start `fedcomm agent`, or leave it out with --parties if the other sites have allow_subsets"
	} else if errors.Is(err, hubwire.ErrUnreachable) {
		remedy = "`fedcomm doctor` tests the way to the hub"
	}
	return fmt.Errorf("cannot reach %s: %s; %s", s.name, terminal.Printable(strings.TrimSpace(err.Error())), remedy)
}

// each runs a step for all sites at once, and joins the errors in their order.
func each(sites []*site, step func(*site) error) error {
	errs := make([]error, len(sites))
	var all sync.WaitGroup
	for i, s := range sites {
		all.Go(func() { errs[i] = step(s) })
	}
	all.Wait()
	return errors.Join(slices.CompactFunc(errs, errors.Is)...) // Ctrl-C gives each the same
}
