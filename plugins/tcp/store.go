package tcp

import (
	"context"
	"fmt"

	"github.com/fedcomm/fedcomm/internal/keyvalue"
)

// The store lives and dies with rank 0, and only connections of this generation
// reach it. So a restarted job never reads an earlier run's keys.

// request is a call on rank 0's store, or its reply.
type request struct {
	ID      uint64
	Set     bool
	Key     []byte
	Value   []byte
	Problem string
}

func (b *backend) Set(ctx context.Context, key string, value []byte) error {
	_, err := b.ask(ctx, request{Set: true, Key: []byte(key), Value: value})
	return err
}

func (b *backend) Get(ctx context.Context, key string) ([]byte, error) {
	return b.ask(ctx, request{Key: []byte(key)})
}

func (b *backend) ask(ctx context.Context, r request) ([]byte, error) {
	if err := keyvalue.Check(string(r.Key), r.Value); err != nil {
		return nil, err
	}
	if b.rank == 0 {
		ctx, cancel := b.within(ctx)
		defer cancel()
		return b.apply(ctx, r)
	}
	b.mu.Lock()
	b.requested++
	r.ID = b.requested
	b.requests[r.ID] = nil
	b.tell(b.peers[0], note{Request: &r})
	b.mu.Unlock()

	var reply *request
	err := b.withPeer(ctx, b.peers[0], func() bool {
		reply = b.requests[r.ID]
		return reply != nil
	})
	b.mu.Lock()
	delete(b.requests, r.ID)
	b.mu.Unlock()
	if err != nil {
		return nil, fmt.Errorf("asking rank 0's store for %q: %w", r.Key, err)
	}
	if reply.Problem != "" {
		return nil, invalid("%s", reply.Problem)
	}
	return reply.Value, nil
}

func (b *backend) apply(ctx context.Context, r request) ([]byte, error) {
	if r.Set {
		return nil, b.store.Set(ctx, string(r.Key), r.Value)
	}
	return b.store.Get(ctx, string(r.Key))
}

func (b *backend) serveRequest(p *peer, r request) {
	value, err := b.apply(b.ctx, r)
	reply := request{ID: r.ID, Value: value}
	if err != nil {
		reply.Problem = err.Error()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() == nil {
		b.tell(p, note{Reply: &reply})
	}
}
