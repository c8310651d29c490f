package communicator

import (
	"context"
	"errors"
	"slices"

	"github.com/fedcomm/fedcomm/internal/collective/algorithms"
	"github.com/fedcomm/fedcomm/internal/collective/liveness"
)

// The fallback's tags lie just above those of its group's own messages.
const (
	dataTag = 1<<32 + iota
	newsTag
)

// fallback runs collectives over a backend's Send and Receive.
type fallback struct {
	backend  Backend
	info     Info
	members  Membership
	schedule *algorithms.Schedule
	news     *news

	out, in algorithms.Cursor
	piece   []byte
}

func newFallback(backend Backend, info Info, members Membership) Group {
	f := &fallback{backend: backend, info: info, members: members}
	f.schedule = algorithms.New(f, members.Rank, make([]int, len(members.Ranks)))
	peers := f.schedule.Peers()
	for i, peer := range peers {
		peers[i] = members.Ranks[peer]
	}
	f.news = listen(backend, info.Rank, peers, members.ID+newsTag)
	return f
}

func (f *fallback) Run(ctx context.Context, call *Call, chunks Chunks) error {
	if err := f.news.Begin(ctx); err != nil {
		return err
	}
	err := f.schedule.Run(algorithms.Call{
		Header: call.Header(), Kind: algorithms.Kind(call.Kind), Root: call.Root,
		Element: call.Type.Size(), Combine: call.Operator.Kernel(call.Type),
	}, chunks)
	f.news.Finish(err == nil)
	return causeOf(f.news.Context(), err)
}

// Exchange sends and receives by turns, one message at a time. That cannot
// deadlock, because Send waits only for earlier messages to be received.
func (f *fallback) Exchange(step *algorithms.Step) error {
	f.out.Reset(nil)
	f.in.Reset(nil, step.In...)
	if step.To != algorithms.None {
		f.out.Reset(step.Header, step.Out...)
	}
	header := step.Header
	if step.From == algorithms.None {
		header = nil
	}
	for ; f.out.Len() > 0 || f.in.Len() > 0 || header != nil; header = nil {
		if f.out.Len() > 0 {
			peer := f.members.Ranks[step.To]
			if err := f.send(peer); err != nil {
				return f.news.explain(peer, err)
			}
		}
		if f.in.Len() > 0 || header != nil {
			peer := f.members.Ranks[step.From]
			if err := f.receive(peer, header, step.Combine); err != nil {
				return f.news.explain(peer, err)
			}
		}
	}
	f.news.Await(liveness.Nobody)
	return nil
}

func (f *fallback) room(n int) []byte {
	n = min(n, MaxMessage)
	f.piece = slices.Grow(f.piece[:0], n)
	return f.piece[:n]
}

func (f *fallback) send(peer int) error {
	var message []byte
	if n := min(f.out.Len(), MaxMessage); len(f.out.Rest()[0]) >= n {
		message = f.out.Take(n)
	} else {
		message = f.room(n)
		f.out.Read(message)
	}
	f.news.Await(peer)
	return f.backend.Send(f.news.Context(), peer, f.members.ID+dataTag, message)
}

func (f *fallback) receive(peer int, header *algorithms.Header, combine func(dst, a, b []byte)) error {
	skip := 0
	if header != nil {
		skip = len(header)
	}
	message := f.room(skip + f.in.Len())
	f.news.Await(peer)
	n, err := f.backend.Receive(f.news.Context(), peer, f.members.ID+dataTag, message)
	switch {
	case err != nil:
		return err
	case header != nil && n >= skip && algorithms.Header(message) != *header:
		// Both ends may report it, so they blame the same one: the higher rank.
		if peer < f.info.Rank {
			return f.info.Mismatch(peer, Header(message), f.info.Rank, *header)
		}
		return f.info.Mismatch(f.info.Rank, *header, peer, Header(message))
	case n != len(message):
		return Errorf(ErrFailed, peer, "%d bytes came from %s where %d were due; run one version of fedcomm on all ranks", n, f.info.Describe(peer), len(message))
	}
	f.in.Write(message[skip:], combine)
	return nil
}

func (f *fallback) Missing(ctx context.Context) ([]int, error) { return f.news.Missing(ctx), nil }

func (f *fallback) Fail(cause *Error) {
	f.news.Fail(liveness.Cause{Code: uint8(cause.Code), Rank: cause.Rank, Message: cause.Message})
	f.news.flush()
}

func (f *fallback) Close() error {
	f.news.Leave(uint8(ErrPeerLeft), f.info.Describe(f.info.Rank))
	f.news.close()
	return nil
}

// explain holds back the backend's word that a peer has left until that peer's
// last news is in. If it left because the group had failed, that is the cause.
func (n *news) explain(peer int, err error) error {
	if errors.Is(err, ErrPeerLeft) {
		select {
		case <-n.silent[peer]:
		case <-n.Context().Done():
		}
	}
	return err
}
