// Package hubwire is the link between a party and its hub: frames, on one
// connection, over TLS with pinned keys. docs/design/hub-protocol.md describes it.
package hubwire

import (
	"math/bits"

	"github.com/fedcomm/fedcomm/communicator"
)

const (
	// Version is the protocol's version. A Join's Index carries it.
	Version = 3
	// MaxBody is the most bytes in a frame's body.
	MaxBody = 4 << 20
	// MaxWindow is the most bytes that one group or pair keeps in flight.
	MaxWindow = 32 << 20

	// headSize is the same in every version, so that each can read another's Join and refusal.
	headSize = 104
)

// Kind says what a frame means, and which of its fields count.
type Kind uint8

// The kinds of frame.
const (
	KindJoin    Kind = iota + 1 // a party's first frame: Index is the Version, Body a Join
	KindWelcome                 // the hub's answer: Body is a Welcome
	KindFail                    // the job is over, or the join refused: Body is the cause
	KindStart                   // all have joined: Body is their incarnations
	KindAway                    // Body lists the ranks that have no link
	KindOpen                    // Body lists group Stream's ranks; the party holds pieces from Index, and Ack results
	KindPiece                   // a member's share of step Index; it has Ack results
	KindResult                  // step Index, combined; every member has Ack results
	KindEnd                     // the group ends after Index steps: Body is the cause
	KindForget                  // every member knows that the group has ended
	KindMessage                 // message Index to or from Peer, under tag Stream
	KindAck                     // Index messages have arrived, of those to or from Peer
	KindLeft                    // Peer has left the job
	KindAsk                     // who holds up the group, or the start?
	KindWaiting                 // the answer: Body lists ranks
	KindConnect                 // opens connection Stream between a submitter and the agent at place Peer
	KindData                    // Body is the next bytes of connection Stream
	KindHangUp                  // connection Stream is over, or was refused: Index is a HangUp
)

// Method is how the hub combines the pieces of a step.
type Method uint8

// The methods.
const (
	Reduce Method = iota + 1 // element by element, with Type and Operator; Tags add up too
	Gather                   // end to end, in rank order
	Route                    // each piece is a list of parcels, and each member gets those for it
)

// Frame is the unit of the protocol. Whoever holds one owns a reference to its
// Body, and passes that on or frees it.
type Frame struct {
	Kind     Kind
	Method   Method
	Type     communicator.Type
	Operator communicator.Operator
	Peer     int
	Credit   int // from the hub: how many bytes each group and pair may keep in flight
	Stream   uint64
	Index    uint64
	Ack      uint64
	Claim
	Tag  Tag
	Body Buffer
}

// Claim is a member's statement of which call it is making.
type Claim struct {
	Call communicator.Header
	MAC  [16]byte // zero without secure aggregation
}

// Tag is a 128-bit integer, low half first, that vouches for a masked sum.
type Tag [2]uint64

// Add returns t+u, modulo 2^128.
func (t Tag) Add(u Tag) Tag {
	lo, carry := bits.Add64(t[0], u[0], 0)
	return Tag{lo, t[1] + u[1] + carry}
}

// Sub returns t-u, modulo 2^128.
func (t Tag) Sub(u Tag) Tag {
	lo, borrow := bits.Sub64(t[0], u[0], 0)
	return Tag{lo, t[1] - u[1] - borrow}
}

// Share returns a copy of f with a reference of its own to the body.
func (f Frame) Share() Frame {
	if f.Body.held != nil {
		f.Body.held.Ref()
	}
	return f
}

// Size is what f counts for, against a window or a memory limit.
func (f Frame) Size() int { return Cost(len(f.Body.Bytes)) }

// Cost is the Size of a frame with a body of n bytes.
func Cost(n int) int { return n + 256 }
