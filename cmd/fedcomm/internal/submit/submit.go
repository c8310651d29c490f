// Package submit runs a job at this party, and has the other parties' agents join it.
package submit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/child"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// Options are what every submission has.
type Options struct {
	Settings       settings.Values
	Parties        []string      // nil means the whole roster
	Wait           time.Duration // for a site that has gone away during the job
	Resumes        int           // the most times that the job resumes
	Stdout, Stderr io.Writer
}

// A submission is one job on its way.
type submission struct {
	Options
	id     roster.Identity
	dialer *relay.Dialer
	sites  []*site // the other parties
	job    invite.Job

	command   []string // this party's own; nil if it takes no part
	variables []string
	scratch   string // a folder that lasts as long as the submission
	guard     *child.Guard
	// mistake keeps this party's command from running. The sites are still asked, since a refusal says more, but nothing starts.
	mistake error
}

// begin chooses the sites, and reaches the hub.
func begin(ctx context.Context, o Options, takesPart bool) (*submission, error) {
	id, address, err := invite.Identity(o.Settings)
	if err != nil {
		return nil, err
	}
	names := id.Roster.Names()
	chosen := map[int]bool{}
	for _, name := range o.Parties {
		place := id.Roster.Place(name)
		if place < 0 {
			return nil, fmt.Errorf("--parties names %.70q, which is not a party in the roster; choose from %s", name, roster.ListNames(names))
		}
		chosen[place] = true
	}
	s := &submission{Options: o, id: id, dialer: relay.NewDialer(address, id), job: invite.Job{Nonce: rand.Text(), Submitter: names[id.Rank]}}
	for place, name := range names {
		invited := place != id.Rank && (chosen[place] || len(chosen) == 0)
		if invited {
			s.sites = append(s.sites, &site{name: name, place: place, dialer: s.dialer})
		}
		if invited || place == id.Rank && takesPart {
			s.job.Parties = append(s.job.Parties, name)
		}
	}
	if s.sites == nil {
		return nil, errors.New("there is no other party to invite; name some with --parties, or run the command without submit")
	}
	if err := s.dialer.Reach(ctx); err != nil {
		return nil, fmt.Errorf("%w; `fedcomm doctor` tests the way to the hub", err)
	}
	s.scratch, err = os.MkdirTemp("", "fedcomm-submit-")
	if err != nil {
		s.dialer.Close()
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that can be written", err)
	}
	s.guard, err = child.StartGuard(GuardCommand)
	if err != nil {
		s.dialer.Close()
		return nil, errors.Join(err, os.Remove(s.scratch))
	}
	s.tellGuard(invite.Attempt{})
	return s, nil
}

func (s *submission) end() {
	s.dialer.Close()
	_ = os.RemoveAll(s.scratch) // it holds nothing of the rows
	s.guard.Dismiss()
}

func (s *submission) say(format string, args ...any) { fmt.Fprintf(s.Stderr, format+"\n", args...) }

func names(sites []*site) (names []string) {
	for _, s := range sites {
		names = append(names, s.name)
	}
	return names
}

// run makes attempts until one finishes, or another cannot help.
func (s *submission) run(ctx context.Context) error {
	patience := briefly
	for number := 1; ; number++ {
		a := &attempt{submission: s, Attempt: invite.Attempt{Job: s.job.ID(), Number: number}}
		s.tellGuard(a.Attempt)
		if err := a.invite(ctx, patience); err != nil {
			return err
		}
		if number == 1 {
			s.say("%s accepted job %.8s.", roster.ListNames(names(s.sites)), a.Job)
		}
		endings := a.run(ctx)
		failure := endings.failure(s.job.Program != "")
		switch {
		case failure == nil:
			endings.warn(s.say)
			return nil
		case ctx.Err() != nil:
			return endings.cancelled()
		case !endings.interrupted():
			return failure
		case !s.job.Repeatable():
			return fmt.Errorf("%w\nA private run or a program is never repeated unasked; submit it again if you want another", failure)
		case number > s.Resumes:
			return fmt.Errorf("%w\nThe job has resumed %d times, which is the limit of --resumes", failure, s.Resumes)
		}
		s.say("The job was interrupted. It will resume when every agent is online, if that is within %v.", s.Wait)
		patience = s.Wait
	}
}

// those returns the job's parties that have something, in the roster's order.
func (s *submission) those(own bool, has func(*site) bool) []string {
	holds := map[string]bool{s.job.Submitter: own}
	for _, site := range s.sites {
		holds[site.name] = has(site)
	}
	return slices.DeleteFunc(slices.Clone(s.job.Parties), func(name string) bool { return !holds[name] })
}
