package submit

import (
	"context"
	"encoding/json"
	"io"
	"os"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
	"github.com/fedcomm/fedcomm/internal/settings"
)

// GuardCommand is the hidden command that runs [Guard].
const GuardCommand = "guard-submission"

// leftovers are what a submission would leave behind if it were killed.
type leftovers struct {
	Settings settings.Values
	Scratch  string
	Sites    []string
	Attempt  invite.Attempt // the latest, if any
}

// tellGuard comes before an attempt can start anywhere.
func (s *submission) tellGuard(latest invite.Attempt) {
	// Without a guard, the sites still end a job that nobody watches.
	_ = json.NewEncoder(s.guard).Encode(leftovers{s.Settings, s.scratch, names(s.sites), latest})
}

// Guard listens to a submission until that is killed. Then it stops the job at the sites, and removes the scratch folder.
func Guard(ctx context.Context, submission io.Reader) error {
	var left leftovers
	messages := json.NewDecoder(submission)
	for messages.More() {
		if err := messages.Decode(&left); err != nil {
			break
		}
	}
	defer os.RemoveAll(left.Scratch) //nolint:errcheck // nobody is left to tell
	if left.Attempt.Number == 0 {
		return nil
	}
	id, address, err := invite.Identity(left.Settings)
	if err != nil {
		return err
	}
	dialer := relay.NewDialer(address, id)
	defer dialer.Close()
	var sites []*site
	for _, name := range left.Sites {
		sites = append(sites, &site{name: name, place: id.Roster.Place(name), dialer: dialer})
	}
	a := &attempt{Attempt: left.Attempt}
	return each(sites, func(s *site) error { return a.stop(ctx, s).cause })
}
