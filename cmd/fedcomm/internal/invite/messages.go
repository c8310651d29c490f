package invite

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fedcomm/fedcomm/internal/boost/study"
	"github.com/fedcomm/fedcomm/internal/federation/relay"
)

const (
	maxRequest = 1 << 20
	maxReply   = 4 << 20
)

// Request is a submitter's message. It has one of these.
type Request struct {
	List   bool     `json:"list,omitempty"`
	Invite *Signed  `json:"invite,omitempty"`
	Start  bool     `json:"start,omitempty"` // follows an acceptance, once all sites have accepted
	Watch  *Attempt `json:"watch,omitempty"` // is answered when the attempt has ended
	Stop   *Attempt `json:"stop,omitempty"`  // the same, but ends it
}

// Attempt names one run of a job.
type Attempt struct {
	Job    string `json:"job"`
	Number int    `json:"number"`
}

// Reply is an agent's answer.
type Reply struct {
	Refusal   *Refusal      `json:"refusal,omitempty"`
	Offer     *Offer        `json:"offer,omitempty"`
	TimeLimit time.Duration `json:"time_limit_ns,omitempty"` // of an accepted job
	Outcome   *Outcome      `json:"outcome,omitempty"`
}

// Refusal names the rule of a site's policy that a request breaks.
type Refusal struct {
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
}

// Refuse makes a refusal. Its reason may quote the submitter, so it is kept short.
func Refuse(rule, format string, args ...any) *Refusal {
	return &Refusal{rule, fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...))}
}

// Offer is what a site tells the submitters that its policy lists.
type Offer struct {
	Datasets   map[string]Dataset `json:"datasets"`
	Programs   []string           `json:"programs"`
	MinParties int                `json:"min_parties"`
}

// Dataset is one data set of an [Offer].
type Dataset struct {
	Unreadable bool          `json:"unreadable,omitempty"`
	Columns    []string      `json:"columns,omitempty"` // in the file's order and spelling
	Group      string        `json:"group,omitempty"`   // one more, for cv --group alone
	Schema     *study.Schema `json:"schema,omitempty"`
	Exact      bool          `json:"exact,omitempty"`
	// These say whether it has [EnoughRows].
	Rows       bool `json:"rows,omitempty"`
	Validation bool `json:"validation,omitempty"`
}

// State is how an attempt ended at one party.
type State string

// The states.
const (
	Finished    State = "finished"
	Failed      State = "failed"
	Interrupted State = "interrupted" // by a death or an outage, so another attempt may succeed
	Stopped     State = "stopped"     // by the submitter
	OutOfTime   State = "out of time"
)

// Outcome holds nothing that the job printed, since that may quote a cell.
type Outcome struct {
	State  State  `json:"state"`
	Folder string `json:"folder,omitempty"` // its name among the site's results
}

// Decode reads a message, and refuses one that it does not wholly understand.
func Decode(message []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(message))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("a message cannot be read (%.200s); use one version of fedcomm everywhere", err.Error())
	}
	if !json.Valid(message) {
		return errors.New("a message goes on after its end; use one version of fedcomm everywhere")
	}
	return nil
}

// Send queues a [Request] or a [Reply].
func Send(s *relay.Session, message any) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return s.Send(encoded)
}

// ReceiveRequest waits for the submitter's next message.
func ReceiveRequest(ctx context.Context, s *relay.Session) (r Request, err error) {
	message, err := s.Receive(ctx, maxRequest)
	if err != nil {
		return r, err
	}
	err = Decode(message, &r)
	return r, err
}

// Ask sends a request, and waits for the reply.
func Ask(ctx context.Context, s *relay.Session, request Request) (r Reply, err error) {
	if err := Send(s, request); err != nil {
		return r, err
	}
	message, err := s.Receive(ctx, maxReply)
	if err != nil {
		return r, err
	}
	err = Decode(message, &r)
	return r, err
}
