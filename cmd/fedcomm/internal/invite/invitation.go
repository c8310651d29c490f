package invite

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
)

// signingContext keeps a signature from passing for one that the same key makes elsewhere.
const signingContext = "fedcomm invitation v1\x00"

// Invitation asks one site, in one session, to join one attempt at a job.
type Invitation struct {
	Roster  string `json:"roster"` // the fingerprint
	To      string `json:"to"`
	Session []byte `json:"session"`
	Attempt int    `json:"attempt"` // from 1
	Job     Job    `json:"job"`
}

// Signed is an invitation as it travels. The session already proves who speaks;
// the signature lets a site show others who asked for what.
type Signed struct {
	Body      []byte `json:"body"`
	Signature []byte `json:"signature"`
}

func (s Signed) message() []byte {
	digest := sha256.Sum256(s.Body)
	return append([]byte(signingContext), digest[:]...)
}

// Sign encodes the invitation.
func (i Invitation) Sign(key ed25519.PrivateKey) (*Signed, error) {
	body, err := json.Marshal(i)
	if err != nil {
		return nil, err
	}
	s := &Signed{Body: body}
	s.Signature = ed25519.Sign(key, s.message())
	return s, nil
}

// Open returns the invitation, if from has signed it for this site and this session.
func (s Signed) Open(site roster.Identity, from roster.Member, session []byte) (Invitation, error) {
	var i Invitation
	if !ed25519.Verify(from.Key, s.message(), s.Signature) {
		return Invitation{}, fmt.Errorf("%s has not signed it", from.Name)
	}
	if err := Decode(s.Body, &i); err != nil {
		return Invitation{}, err
	}
	name := site.Roster.Parties[site.Rank].Name
	switch {
	case i.Roster != site.Roster.Fingerprint() || i.To != name || !slices.Contains(i.Job.Parties, name):
		return Invitation{}, errors.New("it is meant for another site")
	case !bytes.Equal(i.Session, session):
		return Invitation{}, errors.New("it was made for another session")
	case i.Job.Submitter != from.Name || i.Attempt < 1:
		return Invitation{}, errors.New("it names another submitter, or no attempt")
	}
	if err := i.Job.check(site.Roster); err != nil {
		return Invitation{}, err
	}
	return i, nil
}
