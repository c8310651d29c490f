package communicator

import (
	"bytes"
	"context"
	"encoding/json"
	"sync/atomic"
	"time"
)

// fallback runs collectives over a backend's Send and Receive. For each chunk,
// every rank sends its header and then its input to every other.
type fallback struct {
	backend Backend
	info    Info
	members Membership
	tag     uint64
	waiting atomic.Int64
	last    uint64
}

func newFallback(backend Backend, info Info, members Membership) Group {
	return &fallback{backend: backend, info: info, members: members, tag: members.ID + 1<<32}
}

func (f *fallback) Run(ctx context.Context, call *Call, chunks Chunks) error {
	f.last = call.Number
	for range chunks.Len() {
		blocks, err := chunks.Next()
		if err != nil {
			return err
		}
		if err := f.chunk(ctx, call, blocks); err != nil {
			return err
		}
		if err := chunks.Release(); err != nil {
			return err
		}
	}
	return nil
}

// exchange sends mine to every other member, and returns every member's message.
func (f *fallback) exchange(ctx context.Context, mine []byte, limit int) ([][]byte, error) {
	all := make([][]byte, len(f.members.Ranks))
	var failed error
	for r, peer := range f.members.Ranks {
		if r != f.members.Rank {
			f.waiting.Store(int64(peer))
			if err := f.backend.Send(ctx, peer, f.tag, mine); failed == nil {
				failed = err
			}
		}
	}
	for r, peer := range f.members.Ranks {
		if all[r] = mine; r == f.members.Rank {
			continue
		}
		f.waiting.Store(int64(peer))
		buf := make([]byte, limit)
		n, err := f.backend.Receive(ctx, peer, f.tag, buf)
		if err != nil {
			return nil, err
		}
		all[r] = buf[:min(n, limit)]
	}
	return all, failed
}

func (f *fallback) chunk(ctx context.Context, call *Call, blocks [][]byte) error {
	header := call.Header()
	headers, err := f.exchange(ctx, header[:], 8192)
	if err != nil {
		return err
	}
	for r, h := range headers {
		if len(h) != len(header) {
			cause := new(Error)
			if err := json.Unmarshal(h, cause); err != nil {
				return err
			}
			return cause
		}
		if !bytes.Equal(h, headers[0]) {
			return f.info.Mismatch(f.members.Ranks[0], Header(headers[0]), f.members.Ranks[r], Header(h))
		}
	}
	mine := bytes.Join(blocks, nil)
	all, err := f.exchange(ctx, mine, len(mine))
	if err != nil {
		return err
	}
	at := 0
	for b, block := range blocks {
		first := true
		for r := 0; r < len(all) && call.Output(f.members.Rank, b); r++ {
			switch part := all[r][at:][:len(block)]; {
			case !call.Input(r, b):
			case first:
				copy(block, part)
				first = false
			default:
				call.Operator.Kernel(call.Type)(block, block, part)
			}
		}
		at += len(block)
	}
	return nil
}

func (f *fallback) Missing(context.Context) ([]int, error) { return []int{int(f.waiting.Load())}, nil }

func (f *fallback) Fail(cause *Error) {
	notice, _ := json.Marshal(cause)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for r, peer := range f.members.Ranks {
		if r != f.members.Rank {
			_ = f.backend.Send(ctx, peer, f.tag, notice) // a peer that is gone needs no notice
		}
	}
}

func (f *fallback) Close() error {
	f.Fail(Errorf(ErrPeerLeft, f.info.Rank, "%s left after call %d; every rank must make the same calls", f.info.Describe(f.info.Rank), f.last))
	return nil
}
