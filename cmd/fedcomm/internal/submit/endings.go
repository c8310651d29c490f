package submit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// An ending is how an attempt ended at one party.
type ending struct {
	invite.Outcome
	party string
	here  bool
	cause error // of this party's own failure, or why a site's outcome is unknown
}

// ending takes a site that cannot be reached to have been interrupted.
func (s *site) ending(reply invite.Reply, err error) ending {
	if err == nil && reply.Outcome == nil {
		err = s.unreachable(errors.New("its agent gave no outcome"))
	}
	if err != nil {
		return ending{party: s.name, Outcome: invite.Outcome{State: invite.Interrupted}, cause: err}
	}
	return ending{party: s.name, Outcome: *reply.Outcome}
}

func (e ending) String() string {
	folder := terminal.Printable(fmt.Sprintf("%.120s", e.Folder))
	switch {
	case e.here && e.State == invite.Stopped:
		return "it was stopped here"
	case e.here:
		return fmt.Sprintf("this party's own command ended with %v", e.cause)
	case e.cause != nil:
		return e.cause.Error()
	case e.State == invite.OutOfTime:
		return e.party + " ended it (rule max_time): it ran for longer than that site allows"
	case e.State == invite.Interrupted || e.State == invite.Stopped:
		return fmt.Sprintf("it was %s at %s", e.State, e.party)
	}
	return fmt.Sprintf("it failed at %s, which has the cause in %s/job.log", e.party, folder)
}

type endings []ending

func (all endings) any(state invite.State) bool {
	return slices.ContainsFunc(all, func(e ending) bool { return e.State == state })
}

// interrupted reports whether another attempt could succeed.
func (all endings) interrupted() bool {
	return all.any(invite.Interrupted) && !all.any(invite.OutOfTime)
}

// failure is nil if all have finished. Once this party's command has, its result is whole, whatever
// became of a site's copy. Of a program that is not known, so a site's failure counts.
func (all endings) failure(program bool) error {
	done := slices.ContainsFunc(all, func(e ending) bool { return e.here && e.State == invite.Finished })
	var reasons []string
	for _, e := range slices.SortedFunc(slices.Values(all), func(a, b ending) int { return strings.Compare(a.party, b.party) }) {
		if e.State == invite.Finished || done && (!program || e.State == invite.Interrupted) {
			continue
		}
		reasons = append(reasons, e.String())
	}
	if reasons == nil {
		return nil
	}
	return errors.New("the job did not finish:\n  " + strings.Join(reasons, "\n  "))
}

func (all endings) warn(say func(string, ...any)) {
	for _, e := range all {
		if e.State != invite.Finished {
			say("warning: %s may lack its copy of the results: %v", e.party, e)
		}
	}
}

// cancelled is the error after Ctrl-C.
func (all endings) cancelled() error {
	var unsure []error
	for _, e := range all {
		if !e.here && e.cause != nil {
			unsure = append(unsure, e.cause)
		}
	}
	if unsure != nil {
		return fmt.Errorf("the job was stopped, and ends at these sites when they miss this party:\n%w", errors.Join(unsure...))
	}
	return errors.New("the job was stopped at every party")
}
