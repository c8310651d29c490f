package communicator

import (
	"context"
	"time"
)

const (
	// MaxMessage is the most bytes that a backend sends or receives at once.
	// [Send] cuts longer messages.
	MaxMessage = 256 << 10
	// MaxRanks is the largest world.
	MaxRanks = 4096
)

// Backend moves bytes between the ranks of one job. It never gains methods: it
// grows by optional interfaces, such as [Collectives]. A backend without that
// gets its collectives from [Comm], over Send and Receive.
//
// Ranks here, and in every [Error], are counted in the world. Methods are called
// concurrently, but never twice at once for one peer, tag and direction. Comm
// has checked the arguments and enforces the time limits. A method returns soon
// after its context ends, and touches no argument after it has returned.
//
// Once a rank is lost or has aborted, waiting and later calls on all ranks fail
// with that first cause. A call that needs a rank that has closed fails with
// [ErrPeerLeft], but what that rank had sent still arrives.
type Backend interface {
	// Info describes the backend, and never changes.
	Info() Info
	// Send passes a message of 0 to MaxMessage bytes to another rank. Messages
	// under one tag arrive in order. Send may wait for the peer to receive earlier
	// messages under that tag, but not for it to receive this one, or those under
	// other tags. If ctx ends it, nothing was sent.
	Send(ctx context.Context, peer int, tag uint64, message []byte) error
	// Receive waits for the next message from peer under tag, copies into buf as
	// much as fits, and returns its full length. If ctx ends it, nothing was taken.
	Receive(ctx context.Context, peer int, tag uint64, buf []byte) (int, error)
	// Abort fails the job on every rank with cause. It waits less than Info.Linger.
	Abort(cause *Error)
	// Close leaves the job, once no call is running and all groups are closed. It
	// waits less than Info.Linger for what was sent to be delivered.
	Close() error
}

// Info describes a backend and this rank's place in its world.
type Info struct {
	Name       string   // the communicator's type, such as "tcp"
	Rank, Size int      // in the world
	Names      []string // the ranks' names, if they have any
	// Host is equal on ranks that share a machine, and other ranks get to see it.
	// Empty means the machine's name.
	Host string
	// Facts are for logs and records, such as "roster_fingerprint". Nothing acts on them.
	Facts map[string]string
	// Isolated says that the ranks do not trust each other with their own data, so
	// nothing may bypass this backend. Device calls then never use NCCL, and stock
	// trainers show a rank's own values only with every rank's consent.
	Isolated bool
	// MasksSums says that neither another rank nor a server sees a rank's input to a sum,
	// within the limit of [MaskNeighbours]. It implies Isolated.
	MasksSums bool
	// Encrypts says that what crosses between hosts is encrypted, so device calls do
	// not cross them by NCCL, which is not.
	Encrypts bool
	// ChunkSize is the most bytes in one of a collective's [Chunks]: a multiple of
	// 4 KiB from 64 KiB to 64 MiB, equal on all ranks. Zero means MaxMessage.
	ChunkSize int
	// Window is the most chunks that [Group.Run] holds at once, up to 1,024. Zero means 1.
	Window int
	// Linger is how long Abort, Close and a group's Fail or Close may each take
	// before the host kills the plugin process. Zero means 4 s.
	Linger time.Duration
	// Process is the id of the plugin process, or 0 for none. Backends leave it 0.
	Process int
}

// Membership identifies a group, and this rank's place in it.
type Membership struct {
	ID    uint64 // equal on all members and unique in the job; 0 for the world
	Name  string // for people; empty for the world
	Ranks []int  // the members' world ranks, in the group's order
	Rank  int    // this rank's index in Ranks
}

// Collectives is a [Backend] that runs collectives itself.
type Collectives interface {
	// OpenGroup prepares a group, without waiting for its other members. The
	// group's first call is always a barrier. To have [Comm] run a group over Send
	// and Receive instead, return [ErrUnsupported] on all its members.
	OpenGroup(ctx context.Context, members Membership) (Group, error)
}

// Group runs one group's collectives. Only Missing is called while another
// method runs. A stalled or failed group must not hold up another.
type Group interface {
	// Run makes one call: it takes every chunk, writes the results into it, and
	// releases it. It succeeds only if every member's [Call.Header] was equal, and
	// otherwise returns [Info.Mismatch] on all of them. Every call of a group gets
	// the same ctx, which ends when the group has failed.
	Run(ctx context.Context, call *Call, chunks Chunks) error
	// Missing returns the world ranks that hold up the running call, the likeliest
	// cause first, or none if it cannot tell.
	Missing(ctx context.Context) ([]int, error)
	// Fail makes the other members' waiting and later calls fail with cause, unless
	// they have an earlier one. It follows any failure, those of Run too. No Run
	// follows it. It waits less than Info.Linger.
	Fail(cause *Error)
	// Close leaves the group: members' further calls fail with [ErrPeerLeft].
	Close() error
}

// Chunks hands a call's buffer to [Group.Run] piece by piece, so that copying
// overlaps communication and no step's memory grows with the message. Every rank
// gets the same chunks, and each is a small call of its own of the same kind.
// Use it from one goroutine at a time.
type Chunks interface {
	// Len is the number of chunks, at least 1.
	Len() int
	// Next returns the next chunk: a block for each rank if [Kind.PerRank], and
	// otherwise one. Blocks hold whole elements, may be empty, and are valid until
	// released. See [Call.Input] and [Call.Output] for what they hold. Leave a block
	// that is not output unchanged, except in a reduce-scatter.
	Next() ([][]byte, error)
	// Release hands back the oldest chunk, which now holds its results.
	Release() error
}

// MaskNeighbours is the fewest ranks that must side with a server to undo another's masks under [Info.MasksSums].
// In a group of up to one more than this, it takes all the other ranks. Differential privacy relies on that.
const MaskNeighbours = 16
