package communicator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/internal/collective/chunk"
	"github.com/fedcomm/fedcomm/internal/collective/timeline"
)

// DefaultTimeout is the limit on one call, unless another is set.
const DefaultTimeout = 10 * time.Minute

// Options tune a [Comm]. The zero value is usable.
type Options struct {
	// Timeout limits one collective or send; zero means DefaultTimeout. A collective
	// warns of the ranks it waits for after each fifth of it, or each 30 s if sooner.
	Timeout time.Duration
	// Logger gets the warnings; nil discards them.
	Logger hclog.Logger
	// Timeline is the path of a Chrome trace of every call; empty means none.
	// {rank} in it is replaced, and without that only rank 0 writes.
	Timeline string
	// TimelineCycles also marks where each cycle of an engine starts.
	TimelineCycles bool
}

// Comm is a group of ranks that communicate: the whole world, or a part of it
// made by [Comm.Group]. Its collectives come one at a time. Other groups, and
// sends and receives, may run beside them.
type Comm struct {
	world   *world
	members Membership
	group   Group
	track   *timeline.Track // nil without a timeline

	// ctx ends when the group fails or closes. Backends get it in place of the
	// caller's, so that a call need not allocate one.
	ctx    context.Context
	cancel context.CancelCauseFunc

	turn   sync.Mutex // held during a collective; guards the fields below
	number uint64
	call   Call
	counts []int
	told   bool // the other members know of the failure, or that this rank left
	chunks chunk.Slices

	watch     watch
	messages  messages
	cleanups  cleanups
	closeOnce sync.Once
	closeErr  error
}

// world is what all the groups of one backend share.
type world struct {
	backend  Backend
	info     Info
	options  Options
	timeline *timeline.Writer // nil without one
	values   sync.Map

	mu      sync.Mutex
	ended   error // why no group may open any more
	open    map[*Comm]struct{}
	created map[uint64]uint64 // how often each group's definition was used
}

// New wraps a backend that has joined its job, and waits for all ranks to do the
// same. The Comm owns the backend, and closes it if New fails. Programs call
// factory.New instead.
func New(ctx context.Context, backend Backend, options Options) (*Comm, error) {
	info, err := backend.Info().complete()
	if options.Timeout < 0 {
		err = Errorf(ErrInvalid, NoRank, "the timeout is %v, but every call has a limit; give a positive one, or zero for the default", options.Timeout)
	}
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	options.Timeout, options.Logger = cmp.Or(options.Timeout, DefaultTimeout), cmp.Or(options.Logger, hclog.NewNullLogger())
	w := &world{backend: backend, info: info, options: options, open: map[*Comm]struct{}{}, created: map[uint64]uint64{}}
	if err := w.startTimeline(); err != nil {
		_ = backend.Close() // the first failure is the one to report
		return nil, err
	}
	w.values.Store(timeline.Key{}, w.timeline)
	ranks := make([]int, info.Size)
	for i := range ranks {
		ranks[i] = i
	}
	c, err := w.openGroup(ctx, Membership{Ranks: ranks, Rank: info.Rank})
	if err != nil {
		_, _ = backend.Close(), w.timeline.Close()
		return nil, err
	}
	return c, nil
}

// complete fills in i's defaults, and returns an error if a field is out of range.
func (i Info) complete() (Info, error) {
	i.ChunkSize, i.Window = cmp.Or(i.ChunkSize, MaxMessage), cmp.Or(i.Window, 1)
	i.Isolated = i.Isolated || i.MasksSums
	switch {
	case i.Size < 1 || i.Size > MaxRanks || i.Rank < 0 || i.Rank >= i.Size:
		return i, Errorf(ErrInvalid, NoRank, "communicator %q reports rank %d of %d; check COMMUNICATOR_RANK, and that COMMUNICATOR_WORLD_SIZE is from 1 to %d", i.Name, i.Rank, i.Size, MaxRanks)
	case i.ChunkSize < 64<<10 || i.ChunkSize > 64<<20 || i.ChunkSize%4096 != 0 || i.Window < 1 || i.Window > 1024:
		return i, Errorf(ErrInvalid, NoRank, "communicator %q asks for %d chunks of %d bytes, which is out of range; report this to its author", i.Name, i.Window, i.ChunkSize)
	}
	return i, nil
}

// Rank is this process's place in the group, from 0.
func (c *Comm) Rank() int { return c.members.Rank }

// Size is the number of ranks in the group.
func (c *Comm) Size() int { return len(c.members.Ranks) }

// Info describes the backend, and this process's place in the world.
func (c *Comm) Info() Info {
	info := c.world.info
	info.Names, info.Facts = slices.Clone(info.Names), maps.Clone(info.Facts)
	return info
}

// Options returns the world's options, with the defaults filled in.
func (c *Comm) Options() Options { return c.world.options }

// Membership identifies the group, and lists its members' world ranks.
func (c *Comm) Membership() Membership {
	members := c.members
	members.Ranks = slices.Clone(members.Ranks)
	return members
}

// Describe names a rank of the group for people, by its party's name if it has
// one, and by its world rank.
func (c *Comm) Describe(rank int) string {
	if rank >= 0 && rank < c.Size() {
		rank = c.members.Ranks[rank]
	}
	return c.world.info.Describe(rank)
}

// Abort fails every group on every rank with [ErrAborted], naming this rank.
// All parties see the text of cause, so keep private data out of it.
func (c *Comm) Abort(cause error) {
	w := c.world
	reason := "no reason given"
	if cause != nil {
		// On one line, it cannot pass for other ranks' own output.
		reason = strings.ReplaceAll(cause.Error(), "\n", " ")
	}
	const longest = 4000
	err := Errorf(ErrAborted, w.info.Rank, "%s aborted the job: %.*s", w.info.Describe(w.info.Rank), longest, reason)
	groups, first := w.end(err)
	if first {
		w.backend.Abort(err)
	}
	for _, g := range groups {
		g.cancel(err)
	}
}

// end stops new groups from opening, and returns the open ones.
func (w *world) end(cause error) (groups []*Comm, first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first = w.ended == nil
	if first {
		w.ended = cause
	}
	return slices.Collect(maps.Keys(w.open)), first
}

// Close leaves the group, and ends its running calls with [ErrClosed]. Closing
// the world also closes every other group and stops the plugin. Members that
// still need this rank get [ErrPeerLeft]. Further calls to Close do nothing more.
func (c *Comm) Close() error {
	c.closeOnce.Do(func() {
		if c.members.ID != 0 {
			c.closeErr = errors.Join(c.leave(), c.cleanups.run())
			return
		}
		groups, _ := c.world.end(errClosed)
		// A group's cleanup must not start a call in another, which could complete at only some ranks.
		for _, g := range groups {
			g.cancel(errClosed)
		}
		var errs []error
		for _, g := range groups {
			if g != c {
				errs = append(errs, g.Close())
			}
		}
		c.closeErr = errors.Join(append(errs, c.leave(), c.world.backend.Close(), c.cleanups.run(), c.world.timeline.Close())...)
	})
	return c.closeErr
}

var errClosed = Closed()

// leave closes this group alone.
func (c *Comm) leave() error {
	c.cancel(errClosed)
	c.turn.Lock()
	defer c.turn.Unlock()
	c.told = true
	c.messages.drain()
	c.watch.stop()
	err := c.group.Close()
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	delete(c.world.open, c)
	return err
}

// causeOf prefers the reason why ctx ended to the error that this provoked.
func causeOf(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}
