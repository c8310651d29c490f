package tcp

import (
	"context"
	"fmt"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/sys/wait"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
)

// store is a table of keys and values on rank 0. It lives and dies with that rank,
// and only connections of this generation reach it. So a restarted job never reads
// an earlier run's keys.
type store struct {
	mesh  *mesh
	table keyvalue.Table // on rank 0

	mu        wait.Cond
	requested uint64
	replies   map[uint64]*reply // nil while awaited
}

type request struct {
	Set        bool
	Key, Value []byte
}

type reply struct {
	Value   []byte
	Problem string
}

func newStore(m *mesh) *store {
	s := &store{mesh: m, replies: map[uint64]*reply{}}
	if m.dialer.rank == 0 {
		m.handlers[frameRequest] = jsonHandler(s.serve)
	} else {
		m.handlers[frameReply] = jsonHandler(s.takeReply)
	}
	return s
}

func (s *store) Set(ctx context.Context, key string, value []byte) error {
	_, err := s.ask(ctx, request{Set: true, Key: []byte(key), Value: value})
	return err
}

func (s *store) Get(ctx context.Context, key string) ([]byte, error) {
	return s.ask(ctx, request{Key: []byte(key)})
}

func (s *store) ask(ctx context.Context, r request) ([]byte, error) {
	if err := keyvalue.Check(string(r.Key), r.Value); err != nil {
		return nil, err
	}
	if s.mesh.dialer.rank == 0 {
		return s.apply(ctx, r)
	}
	s.mu.Lock()
	s.requested++
	number := s.requested
	s.replies[number] = nil
	s.mu.Unlock()

	s.mesh.send(0, encodeJSON(frameRequest, number, r))
	var answer *reply
	err := s.mesh.awaitFrom(ctx, 0, &s.mu, func() bool {
		answer = s.replies[number]
		return answer != nil
	})
	s.mu.Lock()
	delete(s.replies, number)
	s.mu.Unlock()
	if err != nil {
		return nil, fmt.Errorf("asking rank 0's store for %q: %w", r.Key, err)
	}
	if answer.Problem != "" {
		return nil, communicator.Invalidf("%s", answer.Problem)
	}
	return answer.Value, nil
}

func (s *store) takeReply(from int, number uint64, answer reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, awaited := s.replies[number]
	if awaited && from == 0 {
		s.replies[number] = &answer
		s.mu.Notify()
	}
}

// apply works on rank 0's table. A Get waits for its key, until ctx or the job ends.
func (s *store) apply(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.mesh.job, func() { cancel(context.Cause(s.mesh.job)) })()
	if r.Set {
		return nil, s.table.Set(ctx, string(r.Key), r.Value)
	}
	return s.table.Get(ctx, string(r.Key))
}

func (s *store) serve(from int, number uint64, r request) {
	s.mesh.tasks.start(func() {
		value, err := s.apply(context.Background(), r)
		answer := reply{Value: value}
		if err != nil {
			answer.Problem = err.Error()
		}
		if s.mesh.job.Err() == nil {
			s.mesh.send(from, encodeJSON(frameReply, number, answer))
		}
	})
}
