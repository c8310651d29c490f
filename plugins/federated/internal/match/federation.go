package match

import (
	"slices"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// Federation is what the table needs of a roster: the parties of one job, by rank.
type Federation struct {
	Fingerprint string
	Names       []string
}

// narrow returns the parties that a Join has selected, and the rank among them of
// the one at that place in the roster. No selection means all.
func (f Federation) narrow(selection []int, place int) (Federation, int, *communicator.Error) {
	if selection == nil {
		return f, place, nil
	}
	narrowed, previous := Federation{Fingerprint: f.Fingerprint}, -1
	for _, selected := range selection {
		if selected <= previous || selected >= len(f.Names) {
			return f, 0, errUnreadable
		}
		narrowed.Names = append(narrowed.Names, f.Names[selected])
		previous = selected
	}
	rank := slices.Index(selection, place)
	if rank < 0 {
		return f, 0, errUnreadable
	}
	return narrowed, rank, nil
}

// rankOf returns -1 for a party that takes no part.
func (f Federation) rankOf(name string) int { return slices.Index(f.Names, name) }

// checkSelection fails a gathering job that waits for a party which in turn waits
// for one of the job's, since their lists differ and neither can start. Lists that
// do not hold each other up belong to separate jobs.
func (j *job) checkSelection(other Federation, name string) *communicator.Error {
	rank := j.federation.rankOf(name)
	if rank < 0 {
		return nil
	}
	for waiting, p := range j.parties {
		if p.link == nil || other.rankOf(j.info.Names[waiting]) < 0 {
			continue
		}
		cause := refusal(communicator.ErrMismatch, "%s runs the job among %s, but %s among %s; give every party the same COMMUNICATOR_PARTIES",
			j.info.Names[waiting], roster.ListNames(j.info.Names), name, roster.ListNames(other.Names))
		j.fail(cause)
		return cause
	}
	return nil
}
