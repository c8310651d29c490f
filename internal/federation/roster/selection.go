package roster

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize/english"
)

// shownNames is the most names that an error lists.
const shownNames = 12

// Parties returns the parties of this job, in rank order.
func (id Identity) Parties() []Member {
	if id.Selection == nil {
		return id.Roster.Parties
	}
	parties := make([]Member, len(id.Selection))
	for rank, place := range id.Selection {
		parties[rank] = id.Roster.Parties[place]
	}
	return parties
}

// Names returns the names of this job's parties, in rank order.
func (id Identity) Names() []string { return (&Roster{Parties: id.Parties()}).Names() }

// Place returns the place in the roster of the party with that name, in any case, or -1.
func (r *Roster) Place(name string) int {
	return slices.IndexFunc(r.Parties, func(m Member) bool { return strings.EqualFold(m.Name, name) })
}

// selectParties narrows the job to the parties in a list of names, if it has any.
// They keep the roster's order, so the list's own does not matter.
func (id Identity) selectParties(list string) (Identity, error) {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if list == "" {
		return id, nil
	}
	all := id.Roster.Names()
	places := map[string]int{}
	for place, name := range all {
		places[strings.ToLower(name)] = place
	}
	var selection []int
	for _, name := range names {
		place, found := places[strings.ToLower(name)]
		if !found {
			return id, fmt.Errorf("COMMUNICATOR_PARTIES names %.70q, which is not a party in the roster; choose from %s", name, ListNames(all))
		}
		if slices.Contains(selection, place) {
			return id, fmt.Errorf("COMMUNICATOR_PARTIES names %s twice; name each party once", all[place])
		}
		selection = append(selection, place)
	}
	slices.Sort(selection)
	rank := slices.Index(selection, id.Rank)
	if rank < 0 {
		return id, fmt.Errorf("COMMUNICATOR_PARTIES leaves out %s, whose key this is; add it at every party, or do not start it", all[id.Rank])
	}
	if len(selection) < len(all) {
		id.Selection, id.Rank = selection, rank
	}
	return id, nil
}

// ListNames lists names for an error, and only counts those past the first few.
func ListNames(names []string) string {
	if len(names) > shownNames {
		names = append(slices.Clone(names[:shownNames]), fmt.Sprintf("%d more", len(names)-shownNames))
	}
	return english.WordSeries(names, "and")
}
