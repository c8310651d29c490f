package invite

import (
	"crypto/ed25519"
	"encoding/json"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// pair returns an invitation from a to b, with a's key and b's identity.
func pair(t testing.TB) (Invitation, ed25519.PrivateKey, roster.Identity) {
	var keys []ed25519.PrivateKey
	var members []roster.Member
	for i, name := range []string{"a", "b", "hub"} {
		keys = append(keys, ed25519.NewKeyFromSeed(slices.Repeat([]byte{byte(i)}, ed25519.SeedSize)))
		members = append(members, roster.Member{Name: name, Key: keys[i].Public().(ed25519.PublicKey)})
	}
	r, err := roster.New("127.0.0.1:1", members[2], members[:2])
	if err != nil {
		t.Fatal(err)
	}
	job := Job{Submitter: "a", Parties: []string{"a", "b"}, Command: "train", Dataset: "heart", Flags: Flags{"label": {"y"}}}
	return Invitation{Roster: r.Fingerprint(), To: "b", Session: []byte("now"), Attempt: 1, Job: job}, keys[0], roster.Identity{Roster: r, Key: keys[1], Rank: 1}
}

func TestAnInvitationOpensOnlyForItsSiteAndSession(t *testing.T) {
	for name, change := range map[string]func(*Invitation){
		"":                        func(*Invitation) {},
		"another site":            func(i *Invitation) { i.To = "a" },
		"another roster":          func(i *Invitation) { i.Roster = "other" },
		"another session":         func(i *Invitation) { i.Session = []byte("then") },
		"another submitter":       func(i *Invitation) { i.Job.Submitter = "b" },
		"a long nonce":            func(i *Invitation) { i.Job.Nonce = string(make([]byte, maxNonce+1)) },
		"a party twice":           func(i *Invitation) { i.Job.WithRows = []string{"a", "b", "b"} },
		"a party that is absent":  func(i *Invitation) { i.Job.WithRows = []string{"a", "b", "c"} },
		"a job without the site":  func(i *Invitation) { i.Job.Parties = []string{"a"} },
		"a program and a command": func(i *Invitation) { i.Job.Program, i.Job.Parameters = "p", []byte("{}") },
	} {
		invitation, key, site := pair(t)
		change(&invitation)
		signed, err := invitation.Sign(key)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := signed.Open(site, site.Roster.Parties[0], []byte("now")); (err == nil) != (name == "") {
			t.Errorf("%q gives %v", name, err)
		}
		signed.Body = append(signed.Body, ' ')
		if _, err := signed.Open(site, site.Roster.Parties[0], []byte("now")); err == nil {
			t.Errorf("%q opens with another body than was signed", name)
		}
	}
}

func TestEveryParameterHasAKind(t *testing.T) {
	for _, parameter := range params.Table {
		if KindOf("train", parameter.Name) == Local {
			t.Errorf("--%s cannot be submitted; add it to textKinds", parameter.Name)
		}
	}
}

// A listed submitter can sign anything, so the fuzzer does too.
func FuzzInvitation(f *testing.F) {
	invitation, key, site := pair(f)
	for _, job := range []Job{invitation.Job, {Submitter: "a", Parties: []string{"b"}, Program: "p", Parameters: []byte(`{"a": [1, "<"]}`)}} {
		invitation.Job = job
		body, _ := json.Marshal(invitation)
		f.Add(body)
	}
	f.Add([]byte(`{"stop":{"job":"a","number":1}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = Decode(body, new(Request)), Decode(body, new(Reply))
		signed := Signed{Body: body}
		signed.Signature = ed25519.Sign(key, signed.message())
		opened, err := signed.Open(site, site.Roster.Parties[0], []byte("now"))
		if err != nil {
			return
		}
		again, err := opened.Sign(key)
		if err != nil {
			t.Fatal(err)
		}
		reopened, err := again.Open(site, site.Roster.Parties[0], []byte("now"))
		if err != nil || reopened.Job.ID() != opened.Job.ID() || !slices.Contains(opened.Job.Parties, "b") {
			t.Fatalf("%+v became %+v: %v", opened, reopened, err)
		}
	})
}
