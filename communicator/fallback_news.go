package communicator

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/fedcomm/fedcomm/internal/collective/liveness"
)

const (
	newsFlushLimit = 2 * time.Second
	longestNews    = 64 << 10
)

// news carries a monitor's messages under a tag of their own. It listens to the
// peers all the time, so that news passes through ranks that are not in a call.
type news struct {
	*liveness.Monitor
	backend Backend
	tag     uint64
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	silent  map[int]chan struct{} // closed when a peer can say no more

	mu   sync.Mutex
	last map[int]chan struct{} // closed when all messages to a peer are sent
}

func listen(backend Backend, rank int, peers []int, tag uint64) *news {
	n := &news{backend: backend, tag: tag, silent: map[int]chan struct{}{}, last: map[int]chan struct{}{}}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.Monitor = liveness.New(n.ctx, rank, n.send, func(c liveness.Cause) error {
		return Errorf(Code(c.Code), c.Rank, "%s", c.Message)
	})
	for _, peer := range peers {
		n.silent[peer] = make(chan struct{})
		n.Inform(peer)
	}
	for _, peer := range peers {
		n.running.Go(func() { n.receive(peer) })
	}
	return n
}

func (n *news) receive(peer int) {
	defer close(n.silent[peer])
	buf := make([]byte, longestNews)
	for {
		length, err := n.backend.Receive(n.ctx, peer, n.tag, buf)
		if err != nil {
			return // calls get the same error from the backend
		}
		var message liveness.Message
		if json.Unmarshal(buf[:min(length, len(buf))], &message) == nil {
			n.Handle(peer, message)
		}
	}
}

// send queues a message behind the earlier ones to that peer.
func (n *news) send(peer int, message liveness.Message) {
	encoded, err := json.Marshal(message)
	if err != nil || n.silent[peer] == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return
	}
	previous, sent := n.last[peer], make(chan struct{})
	n.last[peer] = sent
	n.running.Go(func() {
		defer close(sent)
		if previous != nil {
			<-previous
		}
		_ = n.backend.Send(n.ctx, peer, n.tag, encoded) // a peer that is gone needs no news
	})
}

// flush waits briefly for what is queued to be sent.
func (n *news) flush() {
	n.mu.Lock()
	last := maps.Clone(n.last)
	n.mu.Unlock()
	limit := time.After(newsFlushLimit)
	for _, sent := range last {
		select {
		case <-sent:
		case <-limit:
			return
		}
	}
}

func (n *news) close() {
	n.flush()
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	n.running.Wait()
}
