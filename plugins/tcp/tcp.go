// Package tcp is the backend for a cluster. Ranks meet at rank 0, and then talk
// to each other directly: through shared memory on one host, and TCP between
// hosts. Connections prove the job's token, but are not encrypted.
//
// Two kinds of link join a pair of ranks, each opened when first needed. A
// control link carries messages and news of faults, and is always being read. A
// data link belongs to one group, and carries nothing but its collectives' bytes.
package tcp

import (
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/keyvalue"
	"github.com/fedcomm/fedcomm/plugins"
)

// farewellLimit bounds the wait for last words to reach the other ranks.
const farewellLimit = 3 * time.Second

// New joins the job at COMMUNICATOR_ADDRESS, and returns once all ranks have.
// Programs reach it through package factory, with COMMUNICATOR=tcp.
func New(ctx context.Context, config plugins.Config) (communicator.Backend, error) {
	options, err := parseOptions(config)
	if err != nil {
		return nil, err
	}
	b, err := join(ctx, options, cmp.Or(config.Logger, hclog.NewNullLogger()))
	if err != nil {
		return nil, err
	}
	return b, nil
}

type backend struct {
	options
	log hclog.Logger
	// ctx ends with the job's first failure, or with Close.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// life ends last, and takes all connections with it.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	store   keyvalue.Table // on rank 0

	// These are set when the meeting ends.
	hosts   int
	core    int32 // this rank's share of a host with few cores, or -1
	crowded bool  // this host has more ranks than cores

	// mu guards what follows, and the peers. A monitor's lock comes before it.
	mu         sync.Mutex
	listeners  []net.Listener
	strangers  []net.Conn // accepted, and yet to prove the token
	generation string     // tells this run of the job from others at its address
	meeting    meeting
	peers      []*peer
	groups     map[uint64]*group
	requests   map[uint64]*request // the store's replies; nil while awaited
	requested  uint64
	keeper     int   // the lowest rank that has not left, to which all ranks keep a link
	departed   []int // the ranks that have left, in the order heard
	relayed    int   // how many of them this rank has passed on, as the keeper
	failure    *communicator.Error
	closing    bool
}

var (
	_ communicator.Collectives = (*backend)(nil)
	_ keyvalue.Store           = (*backend)(nil)
)

func newBackend(options options, log hclog.Logger) *backend {
	b := &backend{options: options, log: log, core: -1, groups: map[uint64]*group{}, requests: map[uint64]*request{}}
	b.life, b.end = context.WithCancel(context.Background())
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.meeting.complete = make(chan struct{})
	for rank := range b.size {
		b.peers = append(b.peers, &peer{rank: rank})
	}
	return b
}

func (b *backend) Info() communicator.Info {
	// A chunk should stay in the cache, yet give each rank a share that is worth a
	// step. A step between hosts takes longer, and so needs more.
	chunkSize := min(max(512<<10, b.size*64<<10, b.hosts*256<<10), 16<<20)
	return communicator.Info{Name: "tcp", Rank: b.rank, Size: b.size, Host: b.host, ChunkSize: chunkSize}
}

// names describes ranks for people. Unlike Info, it is safe during the meeting.
var names communicator.Info

func (b *backend) Abort(cause *communicator.Error) {
	b.fail(cause)
	b.flush()
}

func (b *backend) Close() error {
	b.mu.Lock()
	b.relay()
	b.closing = true
	for _, p := range b.peers {
		if len(p.conns) > 0 || p.sending {
			b.tell(p, note{Goodbye: true})
		}
	}
	b.mu.Unlock()
	b.cancel(communicator.Errorf(communicator.ErrClosed, communicator.NoRank, "this communicator is closed; open another"))

	// A peer hangs up once it has read the goodbye, and so all that came before it.
	b.awaitAll(func(p *peer) bool { return len(p.conns) == 0 && !p.sending })
	b.mu.Lock()
	b.end()
	listeners, groups := b.listeners, b.groups
	b.groups = map[uint64]*group{}
	b.mu.Unlock()
	for _, listener := range listeners {
		_ = listener.Close() // nothing depends on it any more
	}
	b.running.Wait()
	for _, g := range groups {
		g.release()
	}
	return nil
}

// flush waits briefly until all that is queued has been written.
func (b *backend) flush() { b.awaitAll(func(p *peer) bool { return !p.sending }) }

func (b *backend) awaitAll(ready func(p *peer) bool) {
	ctx, cancel := context.WithTimeout(b.life, farewellLimit)
	defer cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.peers {
		b.await(ctx, p, func() bool { return ready(p) })
	}
}

// spawn runs f in a goroutine that Close waits for. The caller holds mu.
func (b *backend) spawn(f func()) {
	if b.life.Err() == nil {
		b.running.Go(f)
	}
}

// pause waits for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
