package liars

import (
	"context"
	"slices"
	"sync"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/collective/reduce"
)

// backend answers each call at once, as if all ranks had given the same, and then changes the result.
type backend struct {
	masked bool
	edits  []edit
	said   Announcement
	saidAt place

	mu                   sync.Mutex
	calls, announcements []place
}

func (b *backend) Info() communicator.Info {
	const oneChunk = 64 << 20
	return communicator.Info{Name: "liars", Rank: ownRank, Size: Parties, MasksSums: b.masked, ChunkSize: oneChunk}
}

func (*backend) Send(context.Context, int, uint64, []byte) error { return communicator.ErrUnsupported }
func (*backend) Abort(*communicator.Error)                       {}
func (*backend) Close() error                                    { return nil }

func (*backend) Receive(context.Context, int, uint64, []byte) (int, error) {
	return 0, communicator.ErrUnsupported
}

func (b *backend) OpenGroup(_ context.Context, members communicator.Membership) (communicator.Group, error) {
	return &group{backend: b, name: members.Name}, nil
}

func (b *backend) note(list *[]place, at place) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*list = append(*list, at)
}

type group struct {
	*backend
	name string
	// exchange is the call before, if that gave the lengths for a [communicator.Exchange].
	exchange *place
}

func (*group) Missing(context.Context) ([]int, error) { return nil, nil }
func (*group) Fail(*communicator.Error)               {}

func (g *group) Run(_ context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	blocks, err := chunks.Next()
	if err != nil {
		return err
	}
	at := place{call.Number, g.name}
	switch {
	case call.Kind == communicator.KindBarrier:
	case call.Kind == communicator.KindAllgather && call.Type == communicator.Uint64 && call.Length == Parties:
		g.exchange = &at
		g.note(&g.announcements, at)
		g.giveLengths(blocks)
	case g.exchange != nil:
		g.giveTexts(blocks)
		g.exchange = nil
	default:
		g.note(&g.calls, at)
		echo(call, blocks)
		g.change(at, blocks)
	}
	return chunks.Release()
}

func echo(call *communicator.Call, blocks [][]byte) {
	for _, block := range blocks {
		if call.Kind.Reduces() {
			own := slices.Clone(block)
			for range Parties - 1 {
				call.Operator.Kernel(call.Type)(block, block, own)
			}
		} else if call.Kind.PerRank() {
			copy(block, blocks[ownRank])
		}
	}
}

func (g *group) change(at place, blocks [][]byte) {
	for _, e := range g.edits {
		if at == e.at || e.onwards && at.number >= e.at.number {
			e.apply(blocks[int(e.value)%len(blocks)])
		}
	}
}

func (g *group) lies(rank int) bool { return *g.exchange == g.saidAt && g.said.Ranks>>rank&1 == 1 }

// giveLengths leaves room for a lie, whose text is not known until the next call.
func (g *group) giveLengths(blocks [][]byte) {
	own := reduce.Elements[uint64](blocks[ownRank])[0]
	for rank, block := range blocks {
		length := own
		if g.lies(rank) {
			length += g.said.room()
		}
		reduce.Elements[uint64](block)[0] = length
	}
}

func (g *group) giveTexts(blocks [][]byte) {
	own := slices.Clone(blocks[ownRank])
	for rank, block := range blocks {
		text := own
		if g.lies(rank) {
			text = g.said.change(own)
		}
		for i := copy(block, text); i < len(block); i++ {
			block[i] = ' '
		}
	}
}
