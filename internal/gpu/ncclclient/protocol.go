// Package ncclclient is the trainer's end of the nccl plugin, and defines the
// requests between the two. The trainer's end agrees with the other ranks over
// the host communicator, and the plugin only calls NCCL.
package ncclclient

import (
	"github.com/fedcomm/fedcomm/adapter"
	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/gpu"
)

// Version is the version of the requests.
const Version = 2

// IDSize is the length of an NCCL id.
const IDSize = 128

// Request travels as JSON to the plugin's Extend. One of its pointers is set.
type Request struct {
	Version int
	// Probe holds a GPU's UUID, which the plugin then drives. It replies with NCCL's version.
	Probe *string `json:",omitempty"`
	// Prepare has the plugin open that GPU, and map the staging buffer.
	Prepare *Memory `json:",omitempty"`
	// NewID asks for an NCCL id, which is the reply.
	NewID *struct{} `json:",omitempty"`
	Open  *Open     `json:",omitempty"`
	Run   *Run      `json:",omitempty"`
	// Close holds a Clique.
	Close *uint64 `json:",omitempty"`
}

// Open makes a group's NCCL communicators, one for each stream.
type Open struct {
	Clique  uint64   // the group's id, which no later group has
	Devices []string // by rank
	Rank    int
	// IDs has one for each stream, or none if the plugin is to use its job's store.
	IDs []byte
}

// Run makes one call, and replies once it is done.
type Run struct {
	Clique uint64
	Call   communicator.Call
	Memory Memory
	At     adapter.Pointer // an offset into Memory, or with no allocation an address
}

// Memory names an allocation of the trainer's. It names none if the plugin shares
// the trainer's process.
type Memory struct {
	ID     uint64
	Handle *gpu.Handle `json:",omitempty"` // on its first use
	// Forget lists allocations to unmap first.
	Forget []uint64 `json:",omitempty"`
}

// Supports reports whether NCCL gives the call the result that a host call has.
// It has no bitwise operators and no 16-bit integers, and its min and max drop a NaN.
func Supports(call *communicator.Call) bool {
	if !call.Kind.Reduces() {
		return true
	}
	switch call.Type {
	case communicator.Int16, communicator.Uint16:
		return false
	case communicator.Float16, communicator.BFloat16, communicator.Float32, communicator.Float64:
		return call.Operator == communicator.Sum
	default:
		return call.Operator == communicator.Sum || call.Operator == communicator.Min || call.Operator == communicator.Max
	}
}
