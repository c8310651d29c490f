package submit

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
)

// Whatever a site replies, it cannot drive the submitter's terminal, or add to its command anything but files in the scratch folder.
func FuzzReply(f *testing.F) {
	for _, seed := range []string{
		`{"offer":{"datasets":{"d":{"columns":["a","b \"c\""],"group":"g","exact":true,"rows":true,"validation":true,"schema":{"classes":["no","yes"],` +
			`"columns":[{"name":"a","range":[0,1e9],"missing":["?"]},{"name":"b","categories":["x","y"]}]}}},"programs":["p"],"min_parties":3}}`,
		`{"outcome":{"state":"failed","folder":"a\u001b[2J"}}`, `{"refusal":{"rule":"r","reason":"\u0007"}}`,
	} {
		f.Add([]byte(seed))
	}
	scratch := f.TempDir()
	f.Fuzz(func(t *testing.T, message []byte) {
		var reply invite.Reply
		if invite.Decode(message, &reply) != nil {
			return
		}
		other := &site{name: "b"}
		shown := other.ending(reply, nil).String()
		if reply.Refusal != nil {
			shown += (&RefusedError{other.name, *reply.Refusal}).Error()
		}
		if strings.ContainsFunc(shown, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("it prints %q", shown)
		}
		if reply.Offer == nil {
			return
		}
		other.offer = *reply.Offer
		listing{Datasets: other.offer.Datasets, Programs: other.offer.Programs}.lines()
		s := &submission{sites: []*site{other}, scratch: scratch, job: invite.Job{Command: "train", Dataset: "d", Flags: invite.Flags{"ignore": {"a"}}}}
		if (Command{Name: "train"}).complete(s) != nil {
			return
		}
		for _, arg := range s.command {
			flag, path, _ := strings.Cut(arg, "=")
			if filepath.Dir(path) != scratch {
				t.Fatalf("the command has %q", arg)
			}
			if flag == "--schema" {
				_, _ = training.LoadSchema(path) // the command reports a bad one
			}
			_ = os.Remove(path)
		}
	})
}
