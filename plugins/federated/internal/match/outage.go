package match

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

// A broken link never proves a death: a VPN that reconnects resets it just as a
// dying process does. So a party without a link gets the whole grace period, unless
// its trainer or plugin reports the other's death, or it starts afresh.

const (
	// brief outages, which most are, go unannounced.
	brief         = 2 * time.Second
	announceEvery = 30 * time.Second
)

// announcement is what the parties were last told of those without a link.
type announcement struct {
	ranks []int
	at    time.Time
}

// detach notes that rank's link has ended.
func (j *job) detach(now time.Time, rank int) {
	p := &j.parties[rank]
	if j.session != nil {
		p.link, p.awaySince = nil, now
		j.log.Warn("party's link is down", "party", j.info.Names[rank], "waiting", j.table.limits.Grace.String())
		return
	}
	*p = party{}
	j.log.Info("party went away before the start", "party", j.info.Names[rank])
	if len(j.absent()) == len(j.parties) {
		j.end()
	}
}

func (j *job) tick(now time.Time) {
	if j.session == nil {
		return
	}
	awayFor := func(least time.Duration) []int {
		return j.ranks(func(p *party) bool { return !p.left && p.link == nil && now.Sub(p.awaySince) >= least })
	}
	grace := j.table.limits.Grace
	lost := awayFor(grace)
	if len(lost) > 0 {
		j.lose(lost[0], fmt.Sprintf("it has had no link to the hub for %v", grace))
		return
	}
	away := awayFor(brief)
	if slices.Equal(away, j.announced.ranks) && (len(away) == 0 || now.Sub(j.announced.at) < announceEvery) {
		return
	}
	j.announced = announcement{away, now}
	notice := hubwire.Frame{Kind: hubwire.KindAway, Body: hubwire.Ranks(away)}
	for rank := range j.parties {
		j.post(rank, notice)
	}
}
