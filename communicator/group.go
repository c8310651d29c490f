package communicator

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const maxGroupName = 200

// Group makes a communicator of some of c's ranks, which take their places in
// the order given. Only those members call it, all with the same name and ranks,
// and it waits for them. The group is independent of c, except that closing the
// world closes it. Close it when done.
func (c *Comm) Group(ctx context.Context, name string, ranks []int) (*Comm, error) {
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	if name == "" || len(name) > maxGroupName {
		return nil, Errorf(ErrInvalid, NoRank, "a group's name has %d bytes; give it 1 to %d", len(name), maxGroupName)
	}
	members := Membership{Name: name, Rank: slices.Index(ranks, c.Rank())}
	if members.Rank < 0 {
		return nil, Errorf(ErrInvalid, NoRank, "group %q does not list %s; only its members call Group", name, c.Describe(c.Rank()))
	}
	seen := make([]bool, c.Size())
	for _, rank := range ranks {
		if rank < 0 || rank >= c.Size() || seen[rank] {
			return nil, Errorf(ErrInvalid, NoRank, "group %q lists %d; list ranks from 0 to %d, each once", name, rank, c.Size()-1)
		}
		seen[rank] = true
		members.Ranks = append(members.Ranks, c.members.Ranks[rank])
	}
	members.ID = c.world.groupID(c.members.ID, members)
	return c.world.openGroup(ctx, members)
}

// groupID derives an id that members agree on without talking. It counts uses,
// so that a group made again never sees its forerunner's messages.
func (w *world) groupID(parent uint64, members Membership) uint64 {
	// Ranks of different releases must hash the same bytes.
	hash := func(format string, values ...any) uint64 {
		sum := sha256.Sum256(fmt.Appendf(nil, format, values...))
		return binary.LittleEndian.Uint64(sum[:])
	}
	definition := hash("%d %d %s", parent, members.Ranks, members.Name)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.created[definition]++
	return hash("%d %d", definition, w.created[definition]) | 1<<63
}

func (w *world) openGroup(ctx context.Context, members Membership) (*Comm, error) {
	c := &Comm{world: w, members: members, track: w.trackOf(members)}
	var err error
	native, ok := w.backend.(Collectives)
	if ok {
		c.group, err = native.OpenGroup(ctx, members)
	}
	if !ok || errors.Is(err, ErrUnsupported) {
		c.group = newFallback(w.backend, w.info, members)
	} else if err != nil {
		return nil, causeOf(ctx, err)
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())

	w.mu.Lock()
	w.open[c] = struct{}{}
	err = w.ended
	w.mu.Unlock()
	if err == nil {
		err = c.Barrier(ctx)
	}
	if err != nil {
		c.closeOnce.Do(func() { _ = c.leave() }) // the first failure is the one to report
		return nil, err
	}
	return c, nil
}
