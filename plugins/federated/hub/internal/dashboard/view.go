package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/fedcomm/fedcomm/internal/version"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

const (
	// noticeable is the wait from which a party is said to hold up its job. Every
	// call has a last arrival, so shorter waits would only flicker.
	noticeable = 2 * time.Second
	// shownParties keeps a large job to one screen.
	shownParties = 12
)

// The tones of a job or a party, which the page turns into colours.
const good, idle, slow, bad = "good", "idle", "slow", "bad"

// view is what the page shows, already in words. Only the page reads it.
type view struct {
	Version, Uptime string
	Seconds         float64 // since the hub started
	Totals          [][2]string
	Jobs            []jobView
	Ended           []endedView
	Rosters         []rosterView
}

type rosterView struct{ Fingerprint, Parties, Online, Offline string }

type jobView struct {
	ID, Name, Tone, Headline, Call, Facts string
	Masked                                bool
	Parties                               []partyView
	Others                                string
}

type partyView struct {
	Rank                       int
	Name, Tone, State, Address string
	Delay, Traffic             string
	DelaySeconds, Share        float64 // Share is of the job's age
	Reconnections              int
	urgency                    int
}

type endedView struct{ Name, Roster, When, Took, Failure string }

func newView(s status.Snapshot, started, now time.Time) view {
	v := view{Version: version.String(), Uptime: span(now.Sub(started)), Seconds: now.Sub(started).Seconds()}
	v.Totals = [][2]string{
		{"active", fmt.Sprint(len(s.Jobs))}, {"finished", fmt.Sprint(s.JobsFinished)}, {"failed", fmt.Sprint(s.JobsFailed)},
		{"received", size(s.BytesReceived)}, {"sent", size(s.BytesSent)}, {"in memory", size(s.BytesHeld)},
	}
	for _, job := range s.Jobs {
		v.Jobs = append(v.Jobs, newJobView(job, now))
	}
	for _, e := range s.Ended {
		v.Ended = append(v.Ended, endedView{e.Name, short(e.Roster), span(now.Sub(e.At)) + " ago", span(e.At.Sub(e.Created)), e.Failure})
	}
	for _, r := range s.Rosters {
		v.Rosters = append(v.Rosters, newRosterView(r))
	}
	return v
}

func newRosterView(r status.Roster) rosterView {
	v := rosterView{Fingerprint: r.Fingerprint, Parties: list(r.Names, shownParties)}
	if len(r.Agents) == 0 {
		return v
	}
	var online []string
	for _, agent := range r.Agents {
		online = append(online, agent.Name)
	}
	offline := slices.DeleteFunc(slices.Clone(r.Names), func(name string) bool { return slices.Contains(online, name) })
	v.Online, v.Offline = list(online, shownParties), list(offline, shownParties)
	return v
}

func newJobView(job status.Job, now time.Time) jobView {
	age := max(now.Sub(job.Created), time.Millisecond)
	v := jobView{ID: fmt.Sprint(job.Created.UnixNano(), job.Roster, job.Name), Name: job.Name, Masked: job.Masked}
	var absent, down, late []string
	var longest time.Duration
	for rank, p := range job.Parties {
		row := partyView{
			Rank: rank, Name: p.Name, Address: p.Address, Reconnections: max(0, p.Links-1),
			Delay: span(p.Delay), DelaySeconds: p.Delay.Seconds(), Share: min(1, p.Delay.Seconds()/age.Seconds()),
			Traffic: "↑ " + size(p.BytesReceived) + "  ↓ " + size(p.BytesSent),
		}
		switch {
		case p.Left:
			row.Tone, row.State = idle, "left"
		case !p.Joined:
			row.Tone, row.State, row.urgency, absent = slow, "not joined", 1, append(absent, p.Name)
		case !p.Connected:
			row.Tone, row.State, row.urgency, down = bad, "link down", 2, append(down, p.Name)
		case p.AwaitedFor >= noticeable:
			row.Tone, row.State, row.urgency, late = slow, "awaited", 1, append(late, p.Name)
		default:
			row.Tone, row.State = good, "joined"
		}
		longest = max(longest, p.AwaitedFor)
		v.Parties = append(v.Parties, row)
	}
	v.Facts = fmt.Sprintf("%d of %d joined · roster %s · %s old", len(job.Parties)-len(absent), len(job.Parties), short(job.Roster), span(age))

	const named = 4
	switch {
	case len(absent) > 0:
		v.Tone, v.Headline = slow, "Waiting for "+list(absent, named)+" to join"
	case len(down) > 0:
		v.Tone, v.Headline = bad, "Waiting for "+list(down, named)+" to reconnect"
	case len(late) > 0:
		v.Tone, v.Headline = slow, "Waiting for "+list(late, named)
	default:
		v.Tone, v.Headline = good, "Running"
	}
	if job.Call != "" && longest >= noticeable {
		v.Call = span(longest) + " in " + job.Call
	}

	if hidden := len(v.Parties) - shownParties; hidden > 0 {
		slices.SortStableFunc(v.Parties, func(a, b partyView) int {
			return cmp.Or(b.urgency-a.urgency, cmp.Compare(b.DelaySeconds, a.DelaySeconds))
		})
		v.Parties, v.Others = v.Parties[:shownParties], english.Plural(hidden, "more party", "more parties")+" not shown"
	}
	return v
}

// list names up to most of names, and counts the rest.
func list(names []string, most int) string {
	if len(names) > most {
		names = append(names[:most-1:most-1], fmt.Sprint(len(names)-most+1, " others"))
	}
	return english.WordSeries(names, "and")
}

// short is the start of a fingerprint, as in the hub's log.
func short(fingerprint string) string { return fingerprint[:min(len(fingerprint), 9)] }

func size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

func span(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return strings.NewReplacer("h", " h ", "m", " min ", "s", " s").Replace(d.Round(time.Second).String())
}
