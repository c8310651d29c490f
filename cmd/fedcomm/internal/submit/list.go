package submit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
)

// A listing is what one site offers to this party.
type listing struct {
	Party    string                    `json:"party"`
	Online   bool                      `json:"online"`
	Problem  string                    `json:"problem,omitempty"`
	Datasets map[string]invite.Dataset `json:"datasets,omitempty"`
	Programs []string                  `json:"programs,omitempty"`
}

// List prints who is online, and what each offers.
func List(ctx context.Context, o Options, asJSON bool) error {
	s, err := begin(ctx, o, false)
	if err != nil {
		return err
	}
	defer s.end()
	listings := make([]listing, len(s.sites))
	_ = each(s.sites, func(site *site) error {
		listings[slices.Index(s.sites, site)] = site.listing(ctx)
		return nil
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if asJSON {
		return json.NewEncoder(o.Stdout).Encode(listings)
	}
	for _, l := range listings {
		for _, line := range l.lines() {
			fmt.Fprintln(o.Stdout, terminal.Printable(line))
		}
	}
	return nil
}

func (s *site) listing(ctx context.Context) listing {
	err := s.list(ctx)
	_, refused := errors.AsType[*RefusedError](err)
	l := listing{Party: s.name, Online: err == nil || refused, Datasets: s.offer.Datasets, Programs: s.offer.Programs}
	if err != nil && !errors.Is(err, relay.ErrNoAgent) {
		l.Problem = err.Error()
	}
	return l
}

func (l listing) lines() []string {
	lines := []string{l.Party + ": offline"}
	if l.Online {
		lines[0] = l.Party + ": online"
	}
	if l.Problem != "" {
		lines = append(lines, "  "+l.Problem)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Datasets)) {
		d := l.Datasets[name]
		if d.Unreadable {
			lines = append(lines, fmt.Sprintf("  data set %s: cannot be read there", name))
			continue
		}
		facts := "exact sums"
		if !d.Exact {
			facts = "only with --epsilon"
		}
		if d.Schema != nil {
			facts += ", with a schema"
		}
		if d.Validation {
			facts += ", with validation rows"
		}
		if !d.Rows {
			facts += fmt.Sprintf(", under %d rows", invite.EnoughRows)
		}
		lines = append(lines, fmt.Sprintf("  data set %s: %s", name, facts), "    columns: "+strings.Join(d.Columns, ", "))
		if d.Group != "" {
			lines = append(lines, "    for --group: "+d.Group)
		}
	}
	for _, name := range l.Programs {
		lines = append(lines, "  program "+name)
	}
	return lines
}
