// Package inside gives this module's layers, such as the engine and the adapter,
// the parts of a communicator.Comm that are not promised to other programs.
package inside

import (
	"context"

	"github.com/fedcomm/fedcomm/internal/timeline"
)

// Parts belong to one group.
type Parts struct {
	*World
	// OnClose has Close call cleanup last, once the group's calls have ended and, for
	// the world, its plugin has stopped. Later cleanups run first. If the group is
	// already closed, OnClose calls cleanup at once and returns ErrClosed.
	OnClose func(cleanup func() error) error
	// Extend passes a request to the backend's [Extension], and returns the length of its reply.
	Extend func(ctx context.Context, request, reply []byte) (int, error)
}

// World is what all the groups of one backend share.
type World struct {
	Timeline *timeline.Writer // nil without one
	Devices  any              // the factory's GPU state, if it made the world
}

// Door is what a Comm embeds. It adds no exported name to it.
type Door struct{ held Parts }

func (d *Door) parts() *Parts { return &d.held }

// Of returns the parts of a *communicator.Comm.
func Of(comm interface{ parts() *Parts }) *Parts { return comm.parts() }

// Extension is a backend that takes requests of its own design, as the nccl
// plugin does for calls on device memory.
type Extension interface {
	// Extend answers a request of up to MaxMessage bytes by writing into reply, and
	// returns the length written.
	Extend(ctx context.Context, request, reply []byte) (int, error)
}

// Allocator is a backend that has memory which it can use without copying.
type Allocator interface {
	// Alloc returns n zeroed bytes that start a page, or nil if it has no such memory.
	// They stay valid until free is called, even if the backend closes first.
	Alloc(n int) (memory []byte, free func() error, err error)
}
