package nccl

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
)

// cliqueKey names one NCCL communicator. An id serves only once, so the same
// devices get a new generation each time that they form a group.
type cliqueKey struct {
	devices    []string // in rank order
	generation uint64
	stream     int
}

func (k cliqueKey) String() string {
	return fmt.Sprintf("nccl/%x/%x/%d", sha256.Sum256(fmt.Appendf(nil, "%q", k.devices)), k.generation, k.stream)
}

// idStore gives all members of a clique the same id. The owner of the first
// device makes it and publishes it in rank 0's store, where the others await it.
type idStore struct {
	store keyvalue.Store
	limit time.Duration
	make  func(ctx context.Context) (uniqueID, error)

	mu      sync.Mutex
	lookups map[string]*lookup
}

// lookup is the one search for an id, which all requests for it share.
type lookup struct {
	done chan struct{}
	id   uniqueID
	err  error
}

// get returns the id of a clique in which this process has that rank.
func (s *idStore) get(ctx context.Context, key cliqueKey, rank int) (uniqueID, error) {
	name := key.String()
	s.mu.Lock()
	l := s.lookups[name]
	if l == nil {
		if s.lookups == nil {
			s.lookups = map[string]*lookup{}
		}
		l = &lookup{done: make(chan struct{})}
		s.lookups[name] = l
		// The search outlives this request, which others may be sharing.
		go func() {
			defer close(l.done)
			l.id, l.err = s.find(context.WithoutCancel(ctx), key, rank)
			if l.err != nil {
				s.forget(key)
			}
		}()
	}
	s.mu.Unlock()
	select {
	case <-l.done:
		return l.id, l.err
	case <-ctx.Done():
		return uniqueID{}, context.Cause(ctx)
	}
}

func (s *idStore) find(ctx context.Context, key cliqueKey, rank int) (id uniqueID, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.limit, communicator.Errorf(communicator.ErrTimeout, communicator.NoRank,
		"timed out after %v waiting for the NCCL id from the group's first rank, which drives %s; see why in its log, or raise COMMUNICATOR_JOIN_TIMEOUT", s.limit, key.devices[0]))
	defer cancel()
	if rank == 0 {
		id, err = s.make(ctx)
		if err == nil {
			err = s.store.Set(ctx, key.String(), id.bytes[:])
		}
		return id, err
	}
	value, err := s.store.Get(ctx, key.String())
	if err != nil {
		return id, err
	}
	return parseID(value)
}

func parseID(value []byte) (id uniqueID, err error) {
	if len(value) != len(id.bytes) {
		return id, fmt.Errorf("an NCCL id has %d bytes, and not %d; run the same version of fedcomm on every rank", len(value), len(id.bytes))
	}
	copy(id.bytes[:], value)
	return id, nil
}

func (s *idStore) forget(key cliqueKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.lookups, key.String())
}
