package hubwire

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

// IncarnationSize is the length of the random id that a party takes for one job.
const IncarnationSize = 16

// Decoded, a JSON list can take a hundred times its length, so these bodies have limits of their own.
const (
	maxJoin    = 256 << 10 // the largest roster's session and ranks take 62 KiB
	maxCause   = 64 << 10  // JSON spends up to 6 bytes on a character
	maxMessage = 8000      // characters, in a cause
)

// Purpose is why a party has come.
type Purpose string

// The purposes.
const (
	ToWork   Purpose = "work"   // to join a job, or resume it
	ToProbe  Purpose = "probe"  // to see whether the hub answers
	ToReport Purpose = "report" // to say that the process with this incarnation has died
	ToListen Purpose = "listen" // as a site's agent, to take connections from submitters
	ToSubmit Purpose = "submit" // to connect to agents
)

var purposes = []Purpose{ToWork, ToProbe, ToReport, ToListen, ToSubmit}

// HangUp is why a connection between a submitter and an agent has ended.
type HangUp uint64

// The reasons.
const (
	HungUp     HangUp = iota // by the other end, or with its link
	NoAgent                  // the party has no agent online
	Overloaded               // the agent has too many connections, or one end does not keep up
)

// Frame ends a connection for this reason.
func (h HangUp) Frame(stream uint64) Frame {
	return Frame{Kind: KindHangUp, Stream: stream, Index: uint64(h)}
}

// Join is the body of a party's first frame. Its rank follows from its key.
type Join struct {
	Purpose     Purpose `json:"purpose"`
	Roster      string  `json:"roster"` // the fingerprint
	Job         string  `json:"job"`
	Parties     []int   `json:"parties,omitempty"` // their places in the roster, ascending, unless all take part
	Masked      bool    `json:"masked"`
	Incarnation []byte  `json:"incarnation,omitempty"`
	// What a party knows of a job that has started lets a restarted hub take it up.
	Session []byte `json:"session,omitempty"` // the body of Start
	Left    []int  `json:"left,omitempty"`
}

// Frame encodes j.
func (j Join) Frame() Frame { return Frame{Kind: KindJoin, Index: Version, Body: JSON(j)} }

// ReadJoin decodes a link's first frame, or returns the refusal.
func ReadJoin(f Frame) (Join, *communicator.Error) {
	var j Join
	switch {
	case f.Kind == KindJoin && f.Index != Version:
		return Join{}, communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank,
			"the hub speaks version %d of the protocol, and this party version %d; use one version of fedcomm everywhere", Version, f.Index)
	case f.Kind != KindJoin || len(f.Body.Bytes) > maxJoin || json.Unmarshal(f.Body.Bytes, &j) != nil ||
		!slices.Contains(purposes, j.Purpose):
		return Join{}, communicator.Errorf(communicator.ErrUnsupported, communicator.NoRank,
			"the hub cannot read this party's greeting; use one version of fedcomm everywhere")
	}
	return j, nil
}

// Welcome is the body of the hub's answer to a Join.
type Welcome struct {
	Grace time.Duration `json:"grace_ns"` // how long the hub waits for a party without a link
	// Pieces and Messages count what the hub has had, by group and by receiver.
	// The party sends the rest again.
	Pieces   map[uint64]uint64 `json:"pieces,omitempty"`
	Messages map[int]uint64    `json:"messages,omitempty"`
}

// Cause is why a job or a group has ended.
type Cause struct {
	Code    communicator.Code `json:"code"`
	Rank    int               `json:"rank"`
	Message string            `json:"message"`
	// Witnesses are the two members whose claims differed, if the hub found a mismatch.
	Witnesses []Witness `json:"witnesses,omitempty"`
}

// Witness is what a member, counted within its group, claimed.
type Witness struct {
	Member int    `json:"member"`
	Call   []byte `json:"call"`
	MAC    []byte `json:"mac"`
}

func (w Witness) malformed() bool {
	return len(w.Call) != len(Claim{}.Call) || len(w.MAC) != len(Claim{}.MAC)
}

// CauseOf converts an error for sending, and cuts a long message short.
func CauseOf(err *communicator.Error) *Cause {
	return &Cause{Code: err.Code, Rank: err.Rank, Message: fmt.Sprintf("%.*s", maxMessage, err.Message)}
}

// ReadCause decodes a cause in a world of size ranks. It makes the best of a bad one.
func ReadCause(body []byte, size int) *Cause {
	c := new(Cause)
	if len(body) > maxCause || json.Unmarshal(body, c) != nil {
		c = &Cause{Rank: communicator.NoRank, Message: "the job ended for a reason that cannot be read; use one version of fedcomm everywhere"}
	}
	if c.Rank < 0 || c.Rank >= size {
		c.Rank = communicator.NoRank
	}
	// On one line, another party's text cannot pass for this program's own.
	c.Message = communicator.Errorf(c.Code, c.Rank, "%.*s", maxMessage, strings.ReplaceAll(c.Message, "\n", " ")).Message
	// The hub keeps a cause and passes it on, so it must stay small.
	if len(c.Witnesses) != 2 || slices.ContainsFunc(c.Witnesses, Witness.malformed) {
		c.Witnesses = nil
	}
	return c
}

// Err converts c for the caller.
func (c *Cause) Err() *communicator.Error {
	return &communicator.Error{Code: c.Code, Rank: c.Rank, Message: c.Message}
}

// Failure is the frame that ends a job, or refuses a join.
func Failure(err *communicator.Error) Frame { return Frame{Kind: KindFail, Body: JSON(CauseOf(err))} }

// JSON encodes one of this package's bodies.
func JSON(body any) Buffer {
	text, _ := json.Marshal(body) // they hold nothing that can fail
	return Buffer{Bytes: text}
}

// Ranks encodes a list of ranks.
func Ranks(ranks []int) Buffer {
	body := make([]byte, 0, 2*len(ranks))
	for _, rank := range ranks {
		body = le.AppendUint16(body, uint16(rank))
	}
	return Buffer{Bytes: body}
}

// ReadRanks decodes a list of different ranks in a world of size.
func ReadRanks(body []byte, size int) ([]int, error) {
	var ranks []int
	seen := make([]bool, size)
	for ; len(body) > 0; body = body[2:] {
		if len(body) < 2 || int(le.Uint16(body)) >= size || seen[le.Uint16(body)] {
			return nil, errors.New("a bad list of ranks")
		}
		seen[le.Uint16(body)] = true
		ranks = append(ranks, int(le.Uint16(body)))
	}
	return ranks, nil
}

// AppendParcel adds to the body of a Route step. In a piece, member is the
// receiver, and in a result the sender.
func AppendParcel(body []byte, member int, content []byte) []byte {
	return append(le.AppendUint32(le.AppendUint16(body, uint16(member)), uint32(len(content))), content...)
}

// EachParcel visits the parcels of a Route step in a group of size members.
func EachParcel(body []byte, size int, visit func(member int, content []byte)) error {
	for len(body) > 0 {
		if len(body) < 6 || int(le.Uint16(body)) >= size || int(le.Uint32(body[2:])) > len(body)-6 {
			return errors.New("a bad list of parcels")
		}
		end := 6 + int(le.Uint32(body[2:]))
		visit(int(le.Uint16(body)), body[6:end])
		body = body[end:]
	}
	return nil
}
