package ncclclient

import (
	"context"

	"github.com/fedcomm/fedcomm/communicator"
)

// freeOnceAllHaveClosed runs in the background after this rank has closed a group.
// Freeing NCCL's communicators can wait for the other ranks, and holds up every
// other group's calls meanwhile. So it starts only once all have closed the group.
//
// The members talk in a group that outlives theirs. If that fails, as when the
// world closes, the communicators end with the plugin.
func (c *clique) freeOnceAllHaveClosed(members *communicator.Comm) {
	defer func() { _ = members.Close() }()
	ctx, p := context.Background(), c.plugin
	if awaitAll(ctx, members) != nil {
		return
	}
	if _, err := p.winTurn(ctx, members, false); err != nil {
		return
	}
	defer p.turn.Unlock()
	ctx, cancel := limit(ctx, members)
	defer cancel()
	_, _ = p.ask(ctx, Request{Close: &c.id})
	p.cliques--
}

// awaitAll is a barrier that lasts as long as the group, since a rank may keep its
// own open for far longer than a collective may take.
func awaitAll(ctx context.Context, group *communicator.Comm) error {
	if group.Rank() != 0 {
		if err := communicator.Send[byte](ctx, group, nil, 0, 0); err != nil {
			return err
		}
		_, err := communicator.Receive[byte](ctx, group, nil, 0, 0)
		return err
	}
	for rank := 1; rank < group.Size(); rank++ {
		if _, err := communicator.Receive[byte](ctx, group, nil, rank, 0); err != nil {
			return err
		}
	}
	for rank := 1; rank < group.Size(); rank++ {
		if err := communicator.Send[byte](ctx, group, nil, rank, 0); err != nil {
			return err
		}
	}
	return nil
}
